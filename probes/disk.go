package probes

import (
	"context"
	"io/fs"
	"time"

	"github.com/shirou/gopsutil/v3/disk"
	"golang.org/x/sys/unix"
)

// Disk is the state of one filesystem. As in df, blocks kept for root count
// as neither used nor free.
type Disk struct {
	// Device is the same for two paths on one filesystem.
	Device      uint64 `json:"device"`
	TotalBytes  uint64 `json:"total_bytes"`
	FreeBytes   uint64 `json:"free_bytes"`
	TotalInodes uint64 `json:"total_inodes"` // 0 where there is no limit
	FreeInodes  uint64 `json:"free_inodes"`
}

// BytesUsed is the share of bytes in use.
func (d Disk) BytesUsed() float64 { return share(d.TotalBytes, d.FreeBytes) }

// InodesUsed is the share of inodes in use.
func (d Disk) InodesUsed() float64 { return share(d.TotalInodes, d.FreeInodes) }

// Used is the greater of the shares of bytes and inodes in use.
func (d Disk) Used() float64 { return max(d.BytesUsed(), d.InodesUsed()) }

func share(total, free uint64) float64 {
	if total == 0 {
		return 0
	}
	return float64(total-min(free, total)) / float64(total)
}

// Full reports that ordinary writes fail now. Filesystems refuse them while a
// few blocks or inodes still show as free.
func (d Disk) Full() bool {
	return (d.TotalBytes > 0 && d.FreeBytes <= min(d.TotalBytes/200, 16<<20)) ||
		(d.TotalInodes > 0 && d.FreeInodes <= min(d.TotalInodes/200, 64))
}

const diskLimit = 2 * time.Second

// NewDisk returns a probe of the filesystem that holds path.
func NewDisk(path string) *Probe[Disk] {
	return newProbe(diskLimit, func(context.Context) (Disk, error) { return ReadDisk(path) })
}

// ReadDisk measures the filesystem that holds path, with no time limit.
func ReadDisk(path string) (Disk, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return Disk{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	usage, err := disk.Usage(path)
	if err != nil {
		return Disk{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return Disk{
		Device:      stat.Dev,
		TotalBytes:  usage.Used + usage.Free,
		FreeBytes:   usage.Free,
		TotalInodes: usage.InodesTotal,
		FreeInodes:  usage.InodesFree,
	}, nil
}
