package incident

import (
	"fmt"
	"math"
	"time"

	"github.com/crater-sidecar/crater-sidecar/probes"
)

// Reading is one probe's reading, as evidence.
type Reading struct {
	Resource Resource     `json:"resource"`
	At       time.Time    `json:"at"`
	State    probes.State `json:"state"`
	Path     string       `json:"path,omitempty"`
	// UsedPercent is the greater of the shares of bytes and inodes in use.
	UsedPercent float64 `json:"used_percent,omitempty"`
	TotalBytes  uint64  `json:"total_bytes,omitempty"`
	FreeBytes   uint64  `json:"free_bytes"`
	TotalInodes uint64  `json:"total_inodes,omitempty"`
	FreeInodes  uint64  `json:"free_inodes,omitempty"`
	Detail      string  `json:"detail,omitempty"`
}

// Fullness words a disk's state, as in "82% full" or "out of inodes".
func Fullness(d probes.Disk) string {
	switch {
	case d.InodesUsed() <= max(d.BytesUsed(), 0.1):
		return fmt.Sprintf("%.0f%% full", 100*d.BytesUsed())
	case d.Full():
		return "out of inodes"
	}
	return fmt.Sprintf("%.0f%% full by inodes", 100*d.InodesUsed())
}

// DiskReading turns a probe's reading into evidence.
func DiskReading(resource Resource, path string, r probes.Reading[probes.Disk]) Reading {
	d := r.Value
	return Reading{
		Resource: resource, At: r.At, State: r.State, Path: path, Detail: r.Error,
		UsedPercent: Percent(d.Used()),
		TotalBytes:  d.TotalBytes, FreeBytes: d.FreeBytes, TotalInodes: d.TotalInodes, FreeInodes: d.FreeInodes,
	}
}

// Disk is the inverse of DiskReading.
func (r Reading) Disk() probes.Disk {
	return probes.Disk{TotalBytes: r.TotalBytes, FreeBytes: r.FreeBytes, TotalInodes: r.TotalInodes, FreeInodes: r.FreeInodes}
}

// EngineReading turns a reading of Docker or containerd into evidence.
func EngineReading[T any](resource Resource, address string, r probes.Reading[T]) Reading {
	return Reading{Resource: resource, At: r.At, State: r.State, Path: address, Detail: r.Error}
}

// Percent rounds a share to a tenth of a percent.
func Percent(share float64) float64 { return math.Round(1000*share) / 10 }
