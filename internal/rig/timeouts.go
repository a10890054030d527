package rig

import (
	"fmt"
	"sync"
	"syscall"
	"time"
)

// Timeouts end a command, in a sandbox or not. Zero is no limit.
type Timeouts struct {
	// Total is the longest that it may run, and Silence the longest that it may
	// go without printing a line.
	Total, Silence time.Duration
}

// CraterTimeouts are those of a real agent.
func CraterTimeouts() Timeouts { return Timeouts{Total: 15 * time.Minute, Silence: 5 * time.Minute} }

// commandTimer kills a process group when one of its Timeouts passes.
type commandTimer struct {
	limits Timeouts
	group  int

	mu             sync.Mutex
	total, silence *time.Timer // nil for no limit
	stopped        bool
	expired        string
}

func (t Timeouts) start(group int) *commandTimer {
	c := &commandTimer{limits: t, group: group}
	c.total = c.killAfter(t.Total, "command timed out after %.0f seconds")
	c.silence = c.killAfter(t.Silence, "no output for %.0f seconds")
	return c
}

func (c *commandTimer) killAfter(limit time.Duration, format string) *time.Timer {
	if limit == 0 {
		return nil
	}
	return time.AfterFunc(limit, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.stopped && c.expired == "" {
			c.expired = fmt.Sprintf(format, limit.Seconds())
			_ = syscall.Kill(-c.group, syscall.SIGKILL) // it fails only when the group has gone
		}
	})
}

func (c *commandTimer) sawOutput() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.silence != nil {
		c.silence.Reset(c.limits.Silence)
	}
}

// stop returns rustwide's error for the limit that passed, or nothing.
func (c *commandTimer) stop() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.stopped = true
	for _, timer := range []*time.Timer{c.total, c.silence} {
		if timer != nil {
			timer.Stop()
		}
	}
	return c.expired
}
