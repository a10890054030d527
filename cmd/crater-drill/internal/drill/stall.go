package drill

import (
	"cmp"
	"strings"
	"sync"
	"time"
)

// Stalls is the seconds that workers lost, summed over them. It leaves out the holds and
// pauses of jobs that were given up.
type Stalls struct {
	// Purge is the wait for crater's purge.
	Purge float64 `json:"purge"`
	// Hold is the wait for cargo's locks, whether the daemon or another cargo has them.
	Hold float64 `json:"hold"`
	// Pause is the time in a paused sandbox.
	Pause float64 `json:"pause"`
	// Suspension is the wait for a suspended agent.
	Suspension float64 `json:"suspension"`
}

func (s Stalls) total() float64 { return s.Purge + s.Hold + s.Pause + s.Suspension }

func (s *Stalls) add(other Stalls) {
	s.Purge, s.Hold = hundredths(s.Purge+other.Purge), hundredths(s.Hold+other.Hold)
	s.Pause, s.Suspension = hundredths(s.Pause+other.Pause), hundredths(s.Suspension+other.Suspension)
}

func (r *record) stalls() Stalls {
	s := Stalls{Purge: r.purgeWait.Seconds(), Suspension: r.agentWait.Seconds()}
	for _, j := range r.jobs {
		if _, givenUp := r.givenUp(j); givenUp {
			continue
		}
		s.Hold += j.Waited.Seconds()
		for _, p := range r.pausesOf(j) {
			s.Pause += p.to.Sub(p.from).Seconds()
		}
	}
	return s
}

// workerStream is one worker's way to the agent's log. A worker logs each step before
// it takes it, so this is where it waits for a suspended agent.
type workerStream struct {
	run *run
	// mu keeps a command's two outputs from counting one wait twice.
	mu sync.Mutex
}

func (s *workerStream) Write(record []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, began := s.run, time.Now(); r.agent.Suspended() {
		_ = r.agent.Await() // the stream drops what an ended agent cannot log
		r.locked(func() { r.record.agentWait += time.Since(began) })
	}
	if r := s.run; r.setup.mishap.fault != 0 && r.agent.Await() == nil {
		r.locked(func() { r.record.noteWork(string(record)) })
	}
	return s.run.stream.Write(record)
}

// noteWork takes a record of an agent that runs, on a host whose crates all deserve to pass.
func (r *record) noteWork(line string) {
	r.lastWork = time.Now()
	if strings.Contains(line, " ERROR ") || strings.Contains(line, "Retrying task") || strings.Contains(line, "[stderr] error") {
		r.firstFailure = cmp.Or(r.firstFailure, r.lastWork)
	}
}
