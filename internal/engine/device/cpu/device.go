package cpu

import (
	"fmt"
	"os"
	"runtime"

	"github.com/klauspost/cpuid/v2"

	"github.com/millrace/millrace/internal/base/simd"
	"github.com/millrace/millrace/internal/engine/device"
)

// Device implements device.Device. Its ops have finished when they return.
type Device struct {
	*pool
	memory   *arena
	compute  device.Type
	pairs    bool // bf16 is multiplied on tiles of its own
	packings int  // counts the jobs of products, so that a worker knows when its packed block is stale
}

var _ device.Device = (*Device)(nil)

// New returns a device that computes on the given number of threads, or on GOMAXPROCS if that is not positive.
func New(threads int) *Device {
	if threads <= 0 {
		threads = runtime.GOMAXPROCS(0)
	}
	return &Device{pool: newPool(threads), memory: newArena()}
}

// SetCompute sets the type that Info tells passes to multiply in.
func (d *Device) SetCompute(t device.Type) {
	d.compute, d.pairs = t, t == device.BFloat16 && simd.BF16()
}

// Offers reports whether computing in a type is worth it here. MILLRACE_EMULATE_16_BITS=1 makes any
// processor round as a GPU does, a little more slowly than it runs float32.
func Offers(t device.Type) bool {
	return !t.Narrow() || os.Getenv("MILLRACE_EMULATE_16_BITS") == "1" || t == device.BFloat16 && simd.BF16()
}

// Info implements device.Device. Its first call spends a few milliseconds on measuring PeakFLOPs.
func (d *Device) Info() device.Info {
	name := cpuid.CPU.BrandName
	if name == "" {
		name = runtime.GOARCH
	}
	return device.Info{
		Kind:      "cpu",
		Compute:   d.compute,
		Name:      fmt.Sprintf("%s (%s, %d threads)", name, simd.Level(), len(d.workers)),
		PeakFLOPs: coreFLOPs() * float64(min(len(d.workers), runtime.NumCPU())),
		// Each chunk of an output layer streams its weights three times, which takes hundreds of rows to repay.
		ChunkElements: 20 << 20,
	}
}

// Usage implements device.Device.
func (d *Device) Usage() device.Usage { return d.memory.usage() }

// Alloc implements device.Device.
func (d *Device) Alloc(n int) device.Buffer { return device.HostBuffer(d.memory.alloc(n)) }

// Free implements device.Device.
func (d *Device) Free(b device.Buffer) { d.memory.free(floats(b.Words())) }

// Upload implements device.Device.
func (*Device) Upload(dst device.Buffer, src []float32) { copy(floats(dst)[:len(src)], src) }

// UploadInts implements device.Device.
func (*Device) UploadInts(dst device.Buffer, src []int32) { copy(ints(dst)[:len(src)], src) }

// Download implements device.Device.
func (*Device) Download(dst []float32, src device.Buffer) { copy(dst[:src.Len], floats(src)) }

// Sync has nothing to wait for.
func (*Device) Sync() {}

// Close stops the threads and returns all memory to the system.
func (d *Device) Close() error {
	d.stop()
	return d.memory.close()
}

func floats(b device.Buffer) []float32 { return device.HostFloats(b) }
func ints(b device.Buffer) []int32     { return device.HostInts(b) }

// absent stands for an optional kernel operand that is left out.
var absent simd.Rows

// strided views data as a matrix. It is absent if data is nil.
func strided(data []float32, stride int) simd.Rows {
	if data == nil {
		return absent
	}
	return simd.Rows{Data: data, Stride: stride}
}

// rowsOf views a buffer as a matrix. It is absent if the buffer is empty.
func rowsOf(b device.Buffer, stride int) simd.Rows { return strided(floats(b), stride) }

// targetRows returns a target as a kernel's output and its addend.
func targetRows(t device.Target, stride int) (output, addend simd.Rows) {
	output = rowsOf(t.Buffer, stride)
	if t.Add {
		addend = output
	}
	return output, addend
}

// zeros is the operand that makes simd.Spread clear a matrix.
var zeros = simd.Rows{Data: []float32{0}}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
func roundUp(a, b int) int { return ceilDiv(a, b) * b }
