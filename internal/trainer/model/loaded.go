package model

import (
	"fmt"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/base/cli"
	"github.com/millrace/millrace/internal/engine/device"
	"github.com/millrace/millrace/internal/engine/nn"
	"github.com/millrace/millrace/internal/trainer/config"
	"github.com/millrace/millrace/internal/trainer/parallel"
)

// Loaded is a trained model on a device, for inference.
type Loaded struct {
	Kind  *Kind
	Model Model
	Net   *nn.Network
	Job   *Job
	Path  string // of the checkpoint

	session *Session
}

// Load opens the model at location, which must be of one of the kinds. Of a foreign
// model, the kind is the only one given or the one that recognises it.
func Load(location string, kinds []*Kind, env Environment) (_ *Loaded, err error) {
	from, err := OpenSource(location)
	if err != nil {
		return nil, err
	}
	from.Unwrap(kinds)
	kind, err := kindOf(from, kinds)
	if err != nil {
		from.Close()
		return nil, err
	}
	s := NewSession(kind, env, parallel.Alone{})
	s.From = from
	defer func() {
		if err != nil {
			clear(s.stored.files)
		}
		s.CloseSources()
	}()
	defer device.Catch(&err)
	if err := s.load(); err != nil {
		return nil, err
	}
	return &Loaded{Kind: kind, Model: s.Model, Net: s.Net, Job: s.Job, Path: from.Path, session: s}, nil
}

func kindOf(from *Source, kinds []*Kind) (*Kind, error) {
	var names []string
	for _, kind := range kinds {
		if from.Kind == kind.Name || from.Foreign && (len(kinds) == 1 || kind.Recognises != nil && kind.Recognises(from)) {
			return kind, nil
		}
		names = append(names, kind.Name)
	}
	if from.Foreign {
		return nil, fmt.Errorf("%s: cannot tell what kind of model has the tensors %s; name it with --kind (%s)",
			from.Path, some(from.Names()), strings.Join(names, ", "))
	}
	return nil, fmt.Errorf("%s holds a model of kind %s, not %s", from.Path, from.Kind, strings.Join(names, " or "))
}

func (s *Session) load() error {
	stored, err := s.From.StoredSettings()
	if err != nil {
		return err
	}
	stored = slices.DeleteFunc(stored, func(a config.Assignment) bool {
		return slices.Contains([]string{"strict", "recompute", "offload"}, a.Key)
	})
	if err := s.Configure(stored); err != nil {
		return err
	}
	if err := s.LoadModel(); err != nil {
		return err
	}
	if err := s.Build(); err != nil {
		return err
	}
	if err := s.CheckSources(s.Settings.Strict, "Give the sizes with --set, or add --set strict=false to load those that fit"); err != nil {
		return err
	}
	matrices := s.markStored()
	s.Layout = parallel.NewWhole(s.Net, s.Device, false)
	if need := s.weightBytes(); s.Memory > 0 && need > s.Memory {
		return fmt.Errorf("%s takes %s, and there is %s of memory", s.From.Path, cli.Bytes(need), cli.Bytes(s.Memory))
	}
	s.Layout.Allocate()
	if err := s.Fill(); err != nil {
		return err
	}
	s.CloseSources() // first, so that the pages of all files are never resident together
	return s.bindStored(matrices)
}

// Close frees the weights.
func (l *Loaded) Close() { l.session.Close() }

// Load opens a second model on the same device, such as the vocoder that gives a voice its sound.
func (j *Job) Load(location string, kind *Kind) (*Loaded, error) {
	return Load(location, []*Kind{kind}, Environment{Ctx: j.Ctx, Threads: j.Threads, Device: j.session.Device, Memory: j.session.Memory, Unscored: true})
}

// Rows is how many rows to compute at once in evaluate and infer: --batch, or else
// no more than training did.
func (j *Job) Rows() int {
	s := j.Settings
	switch {
	case j.Given("micro_batch") && s.MicroBatch > 0:
		return s.MicroBatch
	case s.MicroBatch > 0:
		return min(s.MicroBatch, s.Batch, 32)
	}
	return min(s.Batch, 32)
}
