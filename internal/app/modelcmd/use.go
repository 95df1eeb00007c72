package modelcmd

import (
	"os"
	"slices"

	"github.com/millrace/millrace/internal/base/cli"
	"github.com/millrace/millrace/internal/base/durable"
	"github.com/millrace/millrace/internal/data/corpus"
	"github.com/millrace/millrace/internal/trainer/cluster"
	"github.com/millrace/millrace/internal/trainer/config"
	"github.com/millrace/millrace/internal/trainer/model"
)

const checkpointAbout = `CHECKPOINT is a checkpoint, a run (its best, else its last) or a PyTorch model (a
folder, .pt or .ckpt). It records how its features or tokens were made, so raw
audio or text needs no flags. --kind KIND --help lists only one kind's flags.`

const (
	maxSkippedUsage = "fail if more raw audio files than `LIMIT`, a count or a percentage, cannot be used"
	labelDepthUsage = "in a folder of raw audio, the label is the folder `N` levels below it"
)

// concerns reports whether a shared flag belongs in a kind's help.
func concerns(kind *model.Kind, flag string) bool {
	return kind.ReadsAudio || !slices.Contains([]string{"max-skipped", "column", "label-depth"}, flag)
}

func modelFlags() []cli.Flag {
	return append([]cli.Flag{
		&cli.StringSliceFlag{Name: "where", Usage: "use only the rows with `COLUMN=VALUE`; may be repeated"},
		&cli.StringFlag{Name: "max-skipped", Value: "1%", Usage: maxSkippedUsage},
		&cli.StringSliceFlag{Name: "column", Usage: corpus.ChoiceUsage},
		&cli.StringFlag{Name: "label-depth", Value: "1", Usage: labelDepthUsage},
		&cli.StringFlag{Name: "batch", Usage: "compute `N` rows at once"},
		&cli.StringFlag{Name: "kind", Usage: "the `KIND` of a PyTorch model that is not recognised"},
		setFlag(),
	}, deviceFlags()...)
}

// Evaluate returns the evaluate command.
func Evaluate(kinds []*model.Kind) *cli.Command {
	flags := newKindFlags(kinds, func(k *model.Kind) func() any { return k.EvalOptions }, append([]cli.Flag{
		&cli.StringSliceFlag{Name: "data", Usage: "score `PATH`, or NAME=PATH; may be repeated"},
		&cli.BoolFlag{Name: "json", Usage: "print one JSON object"},
		&cli.StringFlag{Name: "plots", Usage: "write pictures and tables to `DIR`"},
	}, modelFlags()...))
	return &cli.Command{
		Name: "evaluate", Summary: "score a model on held-out data, or compare several", Args: "CHECKPOINT... --data PATH",
		About: checkpointAbout + "\n\nSeveral give a column each, and --plots draws their curves together. Without --data,\nthe table holds each run's last validation.",
		Examples: `evaluate runs/a --data heldout/ --plots plots
			evaluate runs/a --data manifest.tsv --where split=test --trials trials.txt
			evaluate runs/lm --data val.bin --json
			evaluate runs/a runs/b --data val.bin --plots plots`,
		Flags: flags.union(), HelpFlags: flags.ofNamedKind,
		Run: func(c *cli.Context) error {
			if len(c.Inputs) == 1 && len(c.StringSlice("data")) == 0 {
				return cli.Usagef("give --data PATH, the data to score")
			}
			if plots := c.String("plots"); plots != "" {
				if err := durable.WritesFolder("--plots", plots); err != nil {
					return err
				}
			}
			options := model.EvaluateOptions{
				Data: c.StringSlice("data"), Where: c.StringSlice("where"), Plots: c.String("plots"), JSON: c.Bool("json"), Stdout: cli.Stdout(),
			}
			if len(c.Inputs) > 1 {
				return compare(c, flags, options)
			}
			return withModel(c, flags, scored, func(loaded *model.Loaded, own any) error {
				options.Options = own
				return loaded.Evaluate(options)
			})
		},
	}
}

// Infer returns the infer command.
func Infer(kinds []*model.Kind) *cli.Command {
	flags := newKindFlags(kinds, func(k *model.Kind) func() any { return k.InferOptions }, append([]cli.Flag{
		&cli.StringFlag{Name: "out", Aliases: []string{"o"}, Usage: "write to `OUT` instead of stdout"},
		&cli.StringFlag{Name: "prompt", Usage: "the `TEXT` to continue, answer or speak"},
		&cli.BoolFlag{Name: "json", Usage: "print JSON lines instead of text"},
	}, modelFlags()...))
	return &cli.Command{
		Name: "infer", Summary: "use a model: embed, continue text, predict events, answer or speak", Args: "CHECKPOINT [INPUT...]",
		About: checkpointAbout,
		Examples: `infer runs/speaker clips/ -o embeddings.npy
			infer runs/lm --prompt 'ROMEO:'
			infer runs/voice --prompt 'Please hold the line.' -o hello.wav`,
		Flags: flags.union(), HelpFlags: flags.ofNamedKind,
		Run: func(c *cli.Context) error {
			return withModel(c, flags, unscored, func(loaded *model.Loaded, own any) error {
				return loaded.Infer(model.Inference{
					Options: own, Inputs: c.Inputs[1:], Prompt: c.String("prompt"), HasPrompt: c.IsSet("prompt"),
					Where: c.StringSlice("where"), WantsJSON: c.Bool("json"), Output: c.String("out"), Stdout: os.Stdout,
				})
			})
		},
	}
}

// Whether a command computes the model's loss.
const scored, unscored = true, false

// withModel loads the first argument and calls use with it and its kind's options.
func withModel(c *cli.Context, flags kindFlags, willScore bool, use func(*model.Loaded, any) error) error {
	if len(c.Inputs) == 0 {
		return cli.Usagef("give CHECKPOINT: a run, a checkpoint or a PyTorch model")
	}
	if err := checkDeviceFlags(c); err != nil {
		return err
	}
	kinds := flags.kinds
	if c.IsSet("kind") {
		var names []string
		for _, kind := range kinds {
			names = append(names, kind.Name)
		}
		if err := oneOf(c, "kind", names...); err != nil {
			return err
		}
		kinds = kinds[slices.Index(names, c.String("kind")):][:1]
	}
	pairs, err := config.ParsePairs(c.StringSlice("set"))
	if err != nil {
		return cli.Usagef("%w", err)
	}
	// These describe the input at hand, so the checkpoint's own values never apply.
	pairs = slices.Insert(pairs, 0, config.Set("max_skipped", c.String("max-skipped"), "--max-skipped"), config.Set("label_depth", c.String("label-depth"), "--label-depth"),
		config.SetList("columns", c.StringSlice("column"), "--column"))
	if c.IsSet("batch") {
		pairs = append(pairs, config.Set("batch", c.String("batch"), "--batch"), config.Set("micro_batch", c.String("batch"), "--batch"))
	}
	dev, err := openDevice(c, c.Threads, cluster.Alone(), false)
	if err != nil {
		return err
	}
	defer dev.close()
	env := model.Environment{Ctx: c.Ctx, Threads: c.Threads, Stdin: os.Stdin, Device: dev.Device, Memory: dev.memory, Unscored: !willScore, Layers: [][]config.Assignment{pairs}}
	loaded, err := model.Load(c.Inputs[0], kinds, env)
	if err != nil {
		return err
	}
	own, err := flags.parseFor(loaded, c)
	if err != nil {
		return err
	}
	return use(loaded, own)
}
