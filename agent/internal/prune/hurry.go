package prune

import (
	"time"

	"github.com/crater-sidecar/crater-sidecar/agent/internal/plan"
)

const (
	// hurryTime is how near the limit a pass stops looking for the cheapest bytes.
	hurryTime = 30 * time.Second
	// cheapRate is about what small entries give back in a second, and leastTimeLeft
	// what they get even on a disk that is past its limit.
	cheapRate     = 100 << 20
	leastTimeLeft = 5 * time.Second
)

// Hurried measures the disk, and reports that it will reach the limit before the
// cheapest bytes can bring it down. The pass should then take what frees most soonest.
func (p *Pass) Hurried() bool {
	d, err := p.Disk()
	if err != nil || p.Limit == 0 || p.All {
		return false
	}
	// What is in use plus what the pass has freed only grows, by what jobs write.
	written := d.BytesUsed() + float64(p.bytes)/float64(max(d.TotalBytes, 1))
	if p.firstLook.IsZero() {
		p.firstLook, p.firstWritten = time.Now(), written
	}
	rate := p.FillRate
	if elapsed := time.Since(p.firstLook); elapsed >= time.Second {
		rate = max(rate, (written-p.firstWritten)/elapsed.Seconds())
	}
	return hurried(p.Limit-d.Used(), rate, plan.NeedFor(d, p.Levels.Low).Bytes)
}

// hurried takes the share of the disk that is left under the limit, and the share
// that is filled each second.
func hurried(room, rate float64, needBytes uint64) bool {
	secondsLeft := 0.0
	if room > 0 {
		secondsLeft = room / max(rate, 0)
	}
	return secondsLeft < hurryTime.Seconds() && float64(needBytes) > cheapRate*max(secondsLeft, leastTimeLeft.Seconds())
}

// NearLimit reports a disk that is within a point of crater's purge, or will be
// within hurryTime. The purge deletes everything, so any loss is cheaper.
func (p *Pass) NearLimit() bool {
	d, err := p.Disk()
	return err == nil && p.Limit > 0 && p.Limit < 1 && d.BytesUsed()+p.FillRate*hurryTime.Seconds() >= p.Limit-0.01
}
