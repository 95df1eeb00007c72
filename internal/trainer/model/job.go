package model

import (
	"context"
	"os"

	"github.com/millrace/millrace/internal/engine/tensor"
)

// Job is the running command, as far as a model needs it.
type Job struct {
	Ctx     context.Context // cancelled by a signal
	Threads int
	Stdin   *os.File // what an input named "-", or none, stands for
	// Settings are the trainer's. Under evaluate and infer they are the checkpoint's.
	Settings *Settings
	Training bool // the command is train
	Unscored bool // the command is infer, or another model uses this one: no loss is computed
	Resuming bool // Load is given the run's own checkpoint
	Steps    int  // the length of the run, or NoLimit; it is known only after Build

	// Rank and Ranks place this process among those that train together.
	Rank, Ranks int

	session *Session
}

// Given reports whether the user set a key, such as "model.num_heads". Load
// leaves such a key alone when it takes sizes from a foreign model.
func (j *Job) Given(key string) bool { return j.session.Given[key] }

// Logf prints a line on stderr and in train.log, on rank 0.
func (j *Job) Logf(format string, args ...any) { j.session.Log.Printf(format, args...) }

// Warnf is Logf for a warning.
func (j *Job) Warnf(format string, args ...any) { j.Logf("warning: "+format, args...) }

// Context returns a new context for inference, in Prepare, Evaluate and Infer. Close it after each batch.
func (j *Job) Context() *tensor.Context { return j.session.inference() }

// Borrow, during Build, makes a pretrained model fill the tensors that it has
// under the network's names. A checkpoint's tensors take precedence. Under
// save_frozen=false, those that are frozen are stored as a location and a
// checksum; the trainer finds them again by itself. It closes the source.
func (j *Job) Borrow(from *Source) { j.session.borrowed = append(j.session.borrowed, from) }

// FirstRankFirst calls do on rank 0 and, when that has returned, on the others.
// It is for filling a cache in the run folder once. Every rank must call it.
func (j *Job) FirstRankFirst(do func() error) error {
	team := j.session.Team
	defer team.Busy()()
	first, then := do, team.Barrier
	if team.Rank() != 0 {
		first, then = then, first
	}
	if err := first(); err != nil {
		return err
	}
	return then()
}
