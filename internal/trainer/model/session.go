package model

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"

	"github.com/millrace/millrace/internal/base/cli"
	"github.com/millrace/millrace/internal/engine/device"
	"github.com/millrace/millrace/internal/engine/nn"
	"github.com/millrace/millrace/internal/engine/tensor"
	"github.com/millrace/millrace/internal/trainer/config"
	"github.com/millrace/millrace/internal/trainer/parallel"
)

// Environment is where a command runs, and the settings that its user gave.
type Environment struct {
	Ctx     context.Context
	Threads int
	Stdin   *os.File // nil if the caller has none to give
	Device  device.Device
	Memory  int64 // the bytes of the device that this process may fill; 0 if unknown
	// Unscored says that no loss will be computed, so a kind may leave out what only that needs.
	Unscored bool
	// Layers are the settings from the file, from --set and from flags. Later ones win.
	Layers [][]config.Assignment
}

// Session is one model on a device: what train, evaluate and infer have in common.
type Session struct {
	Environment
	Kind *Kind
	Team parallel.Team
	Log  *Logger

	Model    Model
	Settings Settings
	Tree     *config.Tree
	Given    map[string]bool
	Job      *Job

	Net    *nn.Network
	Plan   Plan
	Layout parallel.Layout

	From     *Source // the checkpoint that is resumed, started from or used
	borrowed []*Source
	stored   storedWeights
	Origins  map[string]origin // of the frozen tensors that can be found again elsewhere
}

func NewSession(kind *Kind, env Environment, team parallel.Team) *Session {
	s := &Session{Environment: env, Kind: kind, Team: team, Log: &Logger{Silent: team.Rank() != 0}}
	s.Job = &Job{Ctx: env.Ctx, Threads: env.Threads, Stdin: env.Stdin, Unscored: env.Unscored, Settings: &s.Settings, Rank: team.Rank(), Ranks: team.Size(), session: s}
	return s
}

// Configure makes a new model with the preset's defaults, then the inherited settings, then the user's.
func (s *Session) Configure(inherited []config.Assignment) error {
	s.Model, s.Given = s.Kind.New(), map[string]bool{}
	s.Settings = DefaultSettings()
	s.Settings.Preset = s.Kind.Presets[0]
	s.Tree = config.Of(&s.Settings, s.Model.Settings())
	s.Tree.Hide(func(tag reflect.StructTag) bool { return tag.Get("for") == "audio" && !s.Kind.ReadsAudio })
	for _, a := range slices.Concat(s.Layers...) {
		s.Given[a.Key] = true
	}
	apply := func() error {
		if err := s.Tree.Apply(inherited...); err != nil {
			return fmt.Errorf("%w (was it written by a newer Millrace?)", err)
		}
		for _, layer := range s.Layers {
			if err := s.applyLayer(layer); err != nil {
				return cli.Usagef("%w", err)
			}
		}
		return nil
	}
	if err := apply(); err != nil {
		return err
	}
	preset := slices.IndexFunc(s.Kind.Presets, func(name string) bool { return strings.EqualFold(name, strings.TrimSpace(s.Settings.Preset)) })
	if preset < 0 {
		return cli.Usagef("%s has no preset %q; it has %s", s.Kind.Name, s.Settings.Preset, strings.Join(s.Kind.Presets, ", "))
	}
	s.Settings.Preset = s.Kind.Presets[preset]
	s.Model.Defaults(&s.Settings)
	if err := apply(); err != nil {
		return err
	}
	s.Settings.Preset = s.Kind.Presets[preset]
	if s.Settings.Epochs > 0 {
		s.Settings.Steps = 0
	}
	return nil
}

// applyLayer lets one way of giving a length replace the others from the layers below.
func (s *Session) applyLayer(layer []config.Assignment) error {
	has := func(keys ...string) bool {
		return slices.ContainsFunc(layer, func(a config.Assignment) bool { return slices.Contains(keys, a.Key) })
	}
	if has("steps") {
		s.Settings.Epochs = 0
	}
	if o := &s.Settings.Optim; has("optim.warmup_steps", "optim.warmup_epochs", "optim.warmup_ratio") {
		o.WarmupSteps, o.WarmupEpochs, o.WarmupRatio = 0, 0, 0
	}
	if err := s.Tree.Apply(layer...); err != nil {
		return err
	}
	if has("steps") && s.Settings.Steps != 0 && s.Settings.Epochs != 0 {
		return fmt.Errorf("both steps (%d) and epochs (%d) are given; give one of them", s.Settings.Steps, s.Settings.Epochs)
	}
	return nil
}

// architecture keeps the settings that a run takes over from the checkpoint that it starts from.
func (s *Session) architecture(stored []config.Assignment) []config.Assignment {
	own := config.Of(s.Model.Settings()).Keys()
	return slices.DeleteFunc(stored, func(a config.Assignment) bool {
		structural := strings.HasPrefix(a.Key, "model.") || strings.HasPrefix(a.Key, "lora.") || !strings.Contains(a.Key, ".") && slices.Contains(own, a.Key)
		return a.Key != "preset" && !structural
	})
}

// Build has the model declare its network, and freezes what the settings name.
func (s *Session) Build() (err error) {
	var b nn.Builder
	s.Net, b = nn.NewNetwork()
	if s.Plan, err = s.Model.Build(s.Job, s.Net, b); err != nil {
		return err
	}
	s.Net.Recompute = s.Settings.Recompute
	if err := s.eachMatch("freeze", s.Settings.Freeze, func(p *nn.Param) { p.Frozen = true }); err != nil {
		return err
	}
	return s.eachMatch("optim.no_decay", s.Settings.Optim.NoDecay, func(p *nn.Param) { p.Decay = false })
}

func (s *Session) eachMatch(key string, patterns []string, do func(*nn.Param)) error {
	for _, pattern := range patterns {
		var names []string
		found := false
		for _, p := range s.Net.Params {
			if names = append(names, p.Name); matches(pattern, p.Name) {
				do(p)
				found = true
			}
		}
		if !found && s.Job.Training {
			return cli.Usagef("%s: no tensor's name matches %q; the names are %s", key, pattern, some(names))
		}
	}
	return nil
}

// some joins the first few of a long list.
func some(names []string) string {
	const shown = 6
	if len(names) > shown {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:shown], ", "), len(names)-shown)
	}
	return strings.Join(names, ", ")
}

func (s *Session) inference() *tensor.Context {
	return &tensor.Context{Device: s.Device, Compute: s.Device.Info().Compute}
}

// CloseSources unmaps the files that the weights came from, but for those in which they still lie.
func (s *Session) CloseSources() {
	for _, source := range append(s.borrowed, s.From) {
		if source != nil {
			source.closeExcept(s.stored.files)
		}
	}
}

func (s *Session) Close() {
	for _, copied := range s.stored.copies {
		s.Device.Free(copied)
	}
	s.stored = storedWeights{}
	s.CloseSources()
	if s.Layout != nil {
		s.Layout.Free()
	}
}

// FromFirstRank replaces what v points to with rank 0's.
func (s *Session) FromFirstRank(v any) error {
	if s.Team.Size() == 1 {
		return nil
	}
	message, err := json.Marshal(v)
	if err != nil {
		return err
	}
	messages, err := s.Team.Exchange(message)
	if err != nil {
		return err
	}
	return json.Unmarshal(messages[0], v)
}

// InheritFrom configures the model again with the architecture of one of our checkpoints.
func (s *Session) InheritFrom(source *Source) error {
	stored, err := source.StoredSettings()
	if err != nil {
		return err
	}
	return s.Configure(s.architecture(stored))
}
