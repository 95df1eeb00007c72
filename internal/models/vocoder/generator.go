package vocoder

import (
	"github.com/millrace/millrace/internal/engine/nn"
	"github.com/millrace/millrace/internal/engine/tensor"
)

// taps is the size of the kernels that are predicted for each frame.
const taps = 3

// generator is UnivNet's: it turns noise into sound with convolutions whose kernels
// the mel chooses, frame by frame. Shapes: B rows, M frames, T samples so far, C = Channels.
type generator struct {
	Config
	pre, post normedConv
	blocks    []generatorBlock
	// stretchSteps is how many steps go through a block's layers at once outside training, so that they stay in the cache.
	stretchSteps int
}

type generatorBlock struct {
	unit     *nn.Unit
	upsample normedConv
	convs    []normedConv // one for each dilation

	input           normedConv
	residuals       [3][2]normedConv
	kernels, biases normedConv // outputs ordered [layer, C, 2C, tap] and [layer, 2C]
}

func newGenerator(root nn.Builder, config Config, bands int) *generator {
	width, hidden, layers := config.Channels, config.PredictorChannels, len(config.Dilations)
	g := &generator{Config: config, stretchSteps: 1 << 14, pre: newConv(root.Sub("conv_pre"), width, config.NoiseChannels, 7)}
	for i, stride := range config.Strides {
		b, unit := root.Block("res_stack", i)
		predicting := b.Sub("kernel_predictor")
		block := generatorBlock{
			unit:     unit,
			upsample: newNormed(b.Sub("convt_pre", 1), width, []int{width, width, 2 * stride}),
			input:    newConv(predicting.Sub("input_conv", 0), hidden, bands, 5),
			kernels:  newConv(predicting.Sub("kernel_conv"), layers*width*2*width*taps, hidden, 3),
			biases:   newConv(predicting.Sub("bias_conv"), layers*2*width, hidden, 3),
		}
		for j := range block.residuals {
			for k := range 2 {
				block.residuals[j][k] = newConv(predicting.Sub("residual_convs", j, 1+2*k), hidden, hidden, 3)
			}
		}
		for l := range layers {
			block.convs = append(block.convs, newConv(b.Sub("conv_blocks", l, 1), width, width, 3))
		}
		g.blocks = append(g.blocks, block)
	}
	g.post = newConv(root.Sub("conv_post", 1), 1, width, 7)
	return g
}

// forward maps mels [B, M, bands] and noise [B, M, NoiseChannels] to samples [B, M·hop, 1].
func (g *generator) forward(c *tensor.Context, mels, noise *tensor.Tensor) *tensor.Tensor {
	x := g.pre.reflected(c, noise)
	for i, block := range g.blocks {
		before := x
		x = block.unit.Run(c, x, func(x *tensor.Tensor) *tensor.Tensor {
			weight, bias := block.upsample.whole(c)
			x = c.ConvTranspose1D(c.Apply(x, leaky), weight, bias, tensor.Window{Stride: g.Strides[i], Pad: g.Strides[i] / 2})
			var predictors [][2]predictor
			for layer := range g.Dilations {
				predictors = append(predictors, block.predictors(c, layer, g.Channels))
			}
			return g.inStretches(c, x, block.condition(c, mels), func(x, condition *tensor.Tensor) *tensor.Tensor {
				windows, frames := neighbours(c, x.Dim(0), x.Dim(1)), unfolded(c, condition)
				for layer, dilation := range g.Dilations {
					input := x
					x = c.Scope(func() *tensor.Tensor {
						h := c.Apply(block.convs[layer].same(c, c.Apply(x, leaky), dilation), leaky)
						return c.Add(x, variableConv(c, predictors[layer], c.Gather(h, windows), frames))
					})
					if layer > 0 { // the first may be a view that the next stretch needs
						c.Release(input)
					}
				}
				return x
			})
		})
		c.Release(before)
	}
	return c.Apply(g.post.reflected(c, c.Apply(x, leaky)), tensor.Tanh)
}

// inStretches applies a block's layers to x [B, T, C] and condition [B, M, hidden]. Each stretch has a margin of
// frames for the layers' reach, and one more for the kernel predictor's last convolution.
func (g *generator) inStretches(c *tensor.Context, x, condition *tensor.Tensor, layers func(x, condition *tensor.Tensor) *tensor.Tensor) *tensor.Tensor {
	frames, reach := condition.Dim(1), 0
	steps := x.Dim(1) / frames // of a frame
	for _, dilation := range g.Dilations {
		reach += dilation + 1
	}
	stretch, margin := max(1, g.stretchSteps/steps), 1+(reach+steps-1)/steps
	if c.Record || frames <= stretch {
		return layers(x, condition)
	}
	var parts []*tensor.Tensor
	for start := 0; start < frames; start += stretch {
		end := min(start+stretch, frames)
		from, to := max(0, start-margin), min(frames, end+margin)
		parts = append(parts, c.Scope(func() *tensor.Tensor {
			y := layers(c.Narrow(x, 1, from*steps, (to-from)*steps), c.Narrow(condition, 1, from, to-from))
			return c.Narrow(y, 1, (start-from)*steps, (end-start)*steps)
		}))
	}
	return c.Concat(1, parts...)
}

// condition returns the kernel predictor's hidden state [B, M, hidden].
func (b generatorBlock) condition(c *tensor.Context, mels *tensor.Tensor) *tensor.Tensor {
	h := c.Apply(b.input.same(c, mels, 1), leaky)
	for _, pair := range b.residuals {
		h = c.Add(h, c.Apply(pair[1].same(c, c.Apply(pair[0].same(c, h, 1), leaky), 1), leaky))
	}
	return h
}

// neighbours indexes steps t−1, t and t+1 of [rows, steps], with zeros past the ends.
func neighbours(c *tensor.Context, rows, steps int) *tensor.Index {
	places := make([]int32, 0, rows*steps*taps)
	for row := range rows {
		first := len(places)
		for t := row * steps; t < (row+1)*steps; t++ {
			places = append(places, int32(t-1), int32(t), int32(t+1))
		}
		places[first], places[len(places)-1] = -1, -1
	}
	return c.Index(places, rows, steps, taps)
}

// unfolded returns each frame of condition [B, M, hidden] with its neighbours, as [B·M, hidden·tap]. The predictors'
// last convolutions are then plain products, whose large weights need no reordering at each use.
func unfolded(c *tensor.Context, condition *tensor.Tensor) *tensor.Tensor {
	rows, frames := condition.Dim(0), condition.Dim(1)
	return c.Permute(c.Gather(condition, neighbours(c, rows, frames)), 0, 1, 3, 2).Reshape(rows*frames, -1)
}

// predictor maps an unfolded frame to a kernel [tap·C, C] and its bias [C], for one half of a layer's gate.
type predictor struct{ kernelWeight, kernelBias, biasWeight, biasBias *tensor.Tensor }

// predictors reorders a layer's weights from [C, half, C, tap] to [half, tap, C, C], as they are fewer than their outputs.
func (b generatorBlock) predictors(c *tensor.Context, layer, width int) (halves [2]predictor) {
	byHalf := func(t *tensor.Tensor) *tensor.Tensor {
		return c.Permute(t.Reshape(width, 2, width, taps, -1), 1, 3, 0, 2, 4).Reshape(t.Dim(0), -1)
	}
	size := taps * width * width
	var kernelBias *tensor.Tensor // a view of a parameter, which outlasts the scope
	kernelWeight := c.Scope(func() (weight *tensor.Tensor) {
		weight, kernelBias = b.kernels.rows(c, layer*2*size, 2*size)
		return byHalf(weight)
	})
	kernelBias = byHalf(kernelBias).Reshape(-1)
	for half := range halves {
		weight, bias := b.biases.rows(c, (2*layer+half)*width, width)
		halves[half] = predictor{c.Narrow(kernelWeight, 0, half*size, size), c.Narrow(kernelBias, 0, half*size, size), weight.Reshape(width, -1), bias}
	}
	return halves
}

// variableConv is the gated location-variable convolution of windows [B, T, tap, C]:
// for each of the unfolded frames, products of its T/M windows with its own kernels.
func variableConv(c *tensor.Context, halves [2]predictor, windows, frames *tensor.Tensor) *tensor.Tensor {
	rows, width, count := windows.Dim(0), windows.Dim(3), frames.Dim(0)
	convolve := func(p predictor) *tensor.Tensor {
		return c.Scope(func() *tensor.Tensor {
			kernels := c.Linear(frames, p.kernelWeight, p.kernelBias).Reshape(count, taps*width, width)
			biases := c.Linear(frames, p.biasWeight, p.biasBias).Reshape(count, 1, width)
			return c.Add(c.MatMul(windows.Reshape(count, -1, taps*width), kernels), biases)
		})
	}
	value := c.Scope(func() *tensor.Tensor { return c.Apply(convolve(halves[1]), tensor.Tanh) })
	return c.Gate(tensor.Sigmoid, convolve(halves[0]), value).Reshape(rows, -1, width)
}
