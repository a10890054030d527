package position

// This file is the stored form of the jobs in progress. The fields of the same
// names in parse, classify and logline say what each one means.

import "time"

// Parser is what is known of one log.
type Parser struct {
	Origin     string      `json:"origin"`
	Reader     Reader      `json:"reader"`
	Classifier Classifier  `json:"classifier,omitzero"`
	JobLog     JobLog      `json:"job_log,omitzero"`
	Stream     AgentStream `json:"stream,omitzero"`
	InStream   bool        `json:"in_stream,omitempty"`
	Untrusted  bool        `json:"untrusted,omitempty"`
	Stamped    time.Time   `json:"stamped,omitzero"`
	Sent       []string    `json:"sent,omitempty"`
}

// Reader is what is known of a log's lines.
type Reader struct {
	Lines     int  `json:"lines,omitempty"`
	Prefixed  bool `json:"prefixed,omitempty"`
	Continued bool `json:"continued,omitempty"`
}

// Classifier is what the last lines mean for the next.
type Classifier struct {
	Chain      int    `json:"chain,omitempty"`
	NotDisk    int    `json:"not_disk,omitempty"`
	Harmless   int    `json:"harmless,omitempty"`
	OwnPanic   int    `json:"own_panic,omitempty"`
	CachedSpan int    `json:"cached_span,omitempty"`
	ChainPath  string `json:"chain_path,omitempty"`
}

// JobLog is a log in which one job follows another.
type JobLog struct {
	Job      Job    `json:"job,omitzero"`
	Open     bool   `json:"open,omitempty"`
	Prefixed bool   `json:"prefixed,omitempty"`
	Cleanup  bool   `json:"cleanup,omitempty"`
	Created  string `json:"created,omitempty"`
}

// AgentStream is a log in which jobs interleave.
type AgentStream struct {
	Assignments  []Assignment      `json:"assignments,omitempty"`
	Unattributed []Unattributed    `json:"unattributed,omitempty"`
	Partial      bool              `json:"partial,omitempty"`
	BeforeGap    map[string]string `json:"before_gap,omitempty"`
	InChain      bool              `json:"in_chain,omitempty"`
	Boxes        []Sandbox         `json:"sandboxes,omitempty"`
	Creating     []Creation        `json:"creating,omitempty"`
	Started      int               `json:"started,omitempty"`
	Finished     []time.Time       `json:"finished,omitempty"`
	Tests        int               `json:"tests,omitempty"`
	OwnErrorAt   time.Time         `json:"own_error_at,omitzero"`
	FinishedAt   time.Time         `json:"finished_at,omitzero"`
	FaultLast    bool              `json:"fault_last,omitempty"`
	OpenAt       time.Time         `json:"open_at,omitzero"`
	OpenScript   string            `json:"open_script,omitempty"`
	Shared       *Unattributed     `json:"shared,omitempty"`
	Victims      int               `json:"victims,omitempty"`
}

// Sandbox is a container that has been started.
type Sandbox struct {
	ID          string   `json:"id"`
	Workers     []string `json:"workers"`
	Step        string   `json:"step,omitempty"`
	Line        int      `json:"line,omitempty"`
	StepUnknown bool     `json:"step_unknown,omitempty"`
	Removed     bool     `json:"removed,omitempty"`
}

// Creation is a container that has been asked for.
type Creation struct {
	Worker string `json:"worker"`
	Step   string `json:"step,omitempty"`
}

// Assignment is a worker and its crate.
type Assignment struct {
	Name         string       `json:"name,omitempty"`
	Since        time.Time    `json:"since,omitzero"`
	Job          Job          `json:"job"`
	OwnsChain    bool         `json:"owns_chain,omitempty"`
	ChainStarted bool         `json:"chain_started,omitempty"`
	Attributed   bool         `json:"attributed,omitempty"`
	Settled      bool         `json:"settled,omitempty"`
	OwnError     bool         `json:"own_error,omitempty"`
	Replaces     string       `json:"replaces,omitempty"`
	Download     *Explanation `json:"download,omitempty"`
}

// Unattributed is a failure whose lines name no job.
type Unattributed struct {
	Job           Job       `json:"job"`
	Candidates    []string  `json:"candidates,omitempty"`
	Last          time.Time `json:"last,omitzero"`
	Closed        bool      `json:"closed,omitempty"`
	Explained     bool      `json:"explained,omitempty"`
	StdoutOnly    bool      `json:"stdout_only,omitempty"`
	Draining      bool      `json:"draining,omitempty"`
	Sandbox       string    `json:"sandbox,omitempty"`
	BesidePass    bool      `json:"beside_pass,omitempty"`
	BesideFailure bool      `json:"beside_failure,omitempty"`
	ID            string    `json:"id,omitempty"`
	Replaces      string    `json:"replaces,omitempty"`
}

// Job is a job in progress.
type Job struct {
	Crate      string       `json:"crate,omitempty"`
	Toolchain  string       `json:"toolchain,omitempty"`
	Experiment string       `json:"experiment,omitempty"`
	Worker     string       `json:"worker,omitempty"`
	Attempts   int          `json:"attempts,omitempty"`
	Line       int          `json:"line,omitempty"`
	Current    Attempt      `json:"current,omitzero"`
	Earlier    *Explanation `json:"earlier,omitempty"`
	TicksLeft  int          `json:"ticks_left,omitempty"`
}

// Attempt is one try at a job.
type Attempt struct {
	Explanations []Explanation `json:"explanations,omitempty"`
	Signals      []string      `json:"signals,omitempty"`
	Error        *Evidence     `json:"error,omitempty"`
	Succeeded    bool          `json:"succeeded,omitempty"`
	Git          string        `json:"git,omitempty"`
	Command      Command       `json:"command,omitzero"`
}

// Command is an attempt's latest command.
type Command struct {
	Step       string   `json:"step,omitempty"`
	Ended      bool     `json:"ended,omitempty"`
	CargoSpoke bool     `json:"cargo_spoke,omitempty"`
	ClientSaid bool     `json:"client_said,omitempty"`
	Said       Evidence `json:"said,omitzero"`
}

// Explanation is a possible cause of a failure.
type Explanation struct {
	Cause    string     `json:"cause"`
	Rank     string     `json:"rank,omitempty"`
	Area     string     `json:"area,omitempty"`
	Blame    string     `json:"blame,omitempty"`
	Warning  bool       `json:"warning,omitempty"`
	Harmless bool       `json:"harmless,omitempty"`
	Killed   bool       `json:"killed,omitempty"`
	Late     bool       `json:"late,omitempty"`
	Guessed  bool       `json:"guessed,omitempty"`
	Path     string     `json:"path,omitempty"`
	Git      string     `json:"git,omitempty"`
	At       time.Time  `json:"at,omitzero"`
	Evidence []Evidence `json:"evidence,omitempty"`
}

// Evidence is one line of a log.
type Evidence struct {
	Line int    `json:"line"`
	Text string `json:"text"`
}
