package probes

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/crater-sidecar/crater-sidecar/internal/rustwide"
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
	// CapacityBytes is the size of all blocks, those kept for root included.
	CapacityBytes uint64 `json:"capacity_bytes,omitempty"`
	// RootBytes is what root can write beyond FreeBytes. It is 0 unless the
	// measured folder, or in a workspace its cargo-home, belongs to root.
	RootBytes uint64 `json:"root_bytes,omitempty"`
}

// Writable returns the disk as the measured folder's owner finds it, with
// RootBytes counted as free.
func (d Disk) Writable() Disk {
	d.TotalBytes += d.RootBytes
	d.FreeBytes += d.RootBytes
	d.RootBytes = 0
	return d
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
// few blocks or inodes still show as free. For root's writes, ask Writable.
func (d Disk) Full() bool {
	return (d.TotalBytes > 0 && d.FreeBytes <= min(d.TotalBytes/200, 16<<20)) ||
		(d.TotalInodes > 0 && d.FreeInodes <= min(d.TotalInodes/200, 64))
}

const diskLimit = 2 * time.Second

// NewDisk returns a probe of the filesystem that holds path.
func NewDisk(path string) *Probe[Disk] {
	var reader diskReader // a Probe runs one read at a time
	return newProbe(diskLimit, func(context.Context) (Disk, error) { return reader.read(path) })
}

// ReadDisk measures the filesystem that holds path, with no time limit.
func ReadDisk(path string) (Disk, error) { return new(diskReader).read(path) }

// diskReader remembers what ext4 keeps for itself, which costs more to read than all the rest.
type diskReader struct {
	internal uint64
	// device and blocks tell the filesystem that internal is of.
	device, blocks uint64
}

func (r *diskReader) read(path string) (Disk, error) {
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); err != nil {
		return Disk{}, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	var counts unix.Statfs_t
	if err := unix.Statfs(path, &counts); err != nil {
		return Disk{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	blockSize := uint64(counts.Bsize)
	d := Disk{
		Device:        stat.Dev,
		TotalBytes:    (counts.Blocks - counts.Bfree + counts.Bavail) * blockSize,
		FreeBytes:     counts.Bavail * blockSize,
		TotalInodes:   counts.Files,
		FreeInodes:    counts.Ffree,
		CapacityBytes: counts.Blocks * blockSize,
	}
	// A workspace is often root's mount point, open to all. Its agent made cargo-home.
	// That may be a mount of its own, which must not be waited for.
	var owner unix.Statx_t
	if unix.Statx(unix.AT_FDCWD, filepath.Join(path, rustwide.CargoHome), unix.AT_STATX_DONT_SYNC, unix.STATX_UID, &owner) != nil {
		owner.Uid = stat.Uid
	}
	if owner.Uid == 0 {
		d.RootBytes = r.rootBlocks(stat.Dev, counts) * blockSize
	}
	return d, nil
}

// rootBlocks counts the free blocks that only root can write. On filesystems
// other than ext4, what is free and not available is closed to root too.
func (r *diskReader) rootBlocks(device uint64, counts unix.Statfs_t) uint64 {
	if counts.Type != unix.EXT4_SUPER_MAGIC {
		return 0
	}
	if r.device != device || r.blocks != counts.Blocks {
		if internal, err := ext4InternalBlocks(device); err == nil {
			*r = diskReader{internal, device, counts.Blocks}
		} else {
			// It is 2% of the device, up to a limit that differs between kernels. Too high a
			// guess only calls the disk full a little early.
			*r = diskReader{internal: min(counts.Blocks/32, 1<<17)}
		}
	}
	return counts.Bfree - min(counts.Bavail+r.internal, counts.Bfree)
}

// ext4InternalBlocks counts the free blocks that ext4 keeps for itself, even from root.
func ext4InternalBlocks(device uint64) (uint64, error) {
	link, err := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", unix.Major(device), unix.Minor(device)))
	if err != nil {
		return 0, err
	}
	text, err := os.ReadFile(filepath.Join("/sys/fs/ext4", filepath.Base(link), "reserved_clusters"))
	if err != nil {
		return 0, err
	}
	return strconv.ParseUint(strings.TrimSpace(string(text)), 10, 64)
}
