package modelcmd

import (
	"github.com/millrace/millrace/internal/base/cli"
	"github.com/millrace/millrace/internal/trainer/model"
)

// compare is evaluate with several checkpoints, which it loads one at a time.
func compare(c *cli.Context, flags kindFlags, options model.EvaluateOptions) error {
	if c.IsSet("scores") {
		return cli.Usagef("--scores holds those of one model; evaluate each by itself")
	}
	comparison, err := model.Compare(c.Inputs)
	if err != nil {
		return err
	}
	for i := 0; i < len(comparison.Runs) && len(options.Data) > 0; i++ {
		one := *c
		one.Inputs = []string{comparison.Runs[i].Path}
		err := withModel(&one, flags, scored, func(loaded *model.Loaded, own any) error {
			defer loaded.Close()
			options.Options = own
			return comparison.Score(i, loaded, options)
		})
		if err != nil {
			return err
		}
	}
	return comparison.Write(options.Stdout, options.JSON, options.Plots)
}
