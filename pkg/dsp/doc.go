// Package dsp turns mono audio into features: silence trimming, cuts at pauses, resampling,
// log-mel spectrograms, energy and pitch.
//
// Settings are plain structs that compare with == and serialise as JSON, so that they can be
// stored beside the data that they made. A [Trimmer], [Resampler] or [Mel] holds tables and
// working memory: make one for each goroutine and reuse it. Methods that take dst append to it,
// so passing dst[:0] makes a steady loop free of allocation. Samples must be finite.
//
// Below, a clip x has n samples, and indices start at 0.
//
// # Trimming
//
// It runs at the clip's own rate. Steps 1 to 3 also find the loud runs for [Trimmer.Cuts].
//
//  1. With w = min(n, max(1, window)), p[t] is the mean of x² over [t, t+w), summed in float64.
//  2. Sample i has the level r[i] = √p[clamp(i − ⌊w/2⌋, 0, n−w)].
//  3. It is loud if 20·log₁₀(max(r[i], 10⁻¹²) / (max r + 10⁻¹²)) exceeds the threshold.
//  4. Each loud run grows by the padding on both sides, within the clip.
//  5. Spans that touch or overlap merge. Then those shorter than the shortest span are dropped.
//
// # Resampling
//
// From rate o to rate q, with b = 0.99·min(o, q) and zeros outside the clip:
//
//	y[m] = Σₖ x[k] · (b/o) · sin(πu)/(πu) · cos²(πu/12)      u = b·(k/o − m/q), |u| < 6
//
// # From samples to mels
//
// [MelSettings] lists the steps in order, after resampling. In detail:
//
//   - The level "clap" takes 2x/max x − 1 if no sample is negative, and truncates to a multiple of 1/32767.
//     Silence stays zero.
//   - With an odd FFT size, centred frames count n − 1 samples. A clip shorter than the padding is mirrored as
//     often as needed.
//   - The taper "povey" is a symmetric Hann window to the power 0.85.
//   - Filters are triangles on bands + 2 corners, equally spaced in mels from FMin to FMax. Slaney's scale is
//     3f/200 below 1 kHz and 15 + 27·ln(f/1000)/ln 6.4 above; the others are 1127·ln(1 + f/700).
//   - Decibels are 10·log₁₀ of power, and 20·log₁₀ of magnitude.
//
// # Pitch
//
// YIN, on untapered frames:
//
//	D(τ) = Σⱼ (x[j] − x[j+τ])²        C(τ) = τ·D(τ) / (D(1) + … + D(τ) + 10⁻⁸)
//
// The period is the first τ from ⌊rate/1000⌋ and below ⌊rate/50⌋ with C(τ) < 0.25, advanced while C falls, and
// the pitch is rate/τ. Frames with no such τ are unvoiced. They are interpolated linearly, and the ends are held.
package dsp
