package cuda

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"

	"github.com/millrace/millrace/internal/engine/device"
	"github.com/millrace/millrace/internal/engine/device/bestfit"
	"github.com/millrace/millrace/internal/engine/device/cuda/nvidia"
)

// Device implements device.Device on one card.
type Device struct {
	card      Card
	precision Precision
	available int64 // bytes that were free once the libraries were loaded

	driver   *nvidia.Driver
	blas     *nvidia.BLAS
	compiler *nvidia.Compiler
	context  nvidia.Context
	stream   nvidia.Stream
	handle   nvidia.Handle

	cache     string // the folder of compiled programs
	kernels   map[string]*kernel
	arguments arguments
	scalars   [2]float32 // alpha and beta of the product being issued
	memory    *bestfit.Pool
	transfers transfers
	preloads  preloads
	offloads  offloads
	exchanges exchanges
	fastPaths fastPaths
	profile   *profile // nil unless it is asked for
	ledger    *ledger  // of a rehearsal; nil on a card

	broken  atomic.Pointer[error] // why results can no longer be trusted
	cleanup []func() error        // undoes Open, last first
}

var _ device.Device = (*Device)(nil)

// Open starts the card with the given index among Cards.
func Open(index int, precision Precision) (*Device, error) {
	cards, err := Cards()
	if err != nil {
		return nil, err
	}
	if index < 0 || index >= len(cards) {
		return nil, fmt.Errorf("there is no GPU %d: this process sees %d; start one rank for each GPU, and check CUDA_VISIBLE_DEVICES", index, len(cards))
	}
	d := &Device{card: cards[index], cache: CacheDir(), fastPaths: newFastPaths()}
	if err := d.SetPrecision(precision); err != nil {
		return nil, err
	}
	if err := d.loadLibraries(); err != nil {
		return nil, err
	}
	if err := d.start(); err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Device) loadLibraries() (err error) {
	if d.driver, err = nvidia.LoadDriver(); err != nil {
		return err
	}
	majors, err := d.driver.Toolkits(d.card.Capability)
	if err != nil {
		return err
	}
	var noBLAS, noCompiler error
	d.blas, noBLAS = nvidia.LoadBLAS(majors)
	d.compiler, noCompiler = nvidia.LoadCompiler(majors)
	return errors.Join(noBLAS, noCompiler)
}

func (d *Device) start() (err error) {
	defer device.Catch(&err)
	d.must("cuDevicePrimaryCtxRetain", d.driver.DevicePrimaryCtxRetain(&d.context, d.card.handle))
	d.atClose("cuDevicePrimaryCtxRelease", func() nvidia.Result { return d.driver.DevicePrimaryCtxRelease(d.card.handle) })
	d.enter()
	defer d.leave()

	d.stream = d.newStream(0)
	d.memory = newAllocator(driverMemory{d})
	d.cleanup = append(d.cleanup, d.memory.Close)
	d.loadKernels()
	d.startBLAS()
	d.startTransfers()
	d.startProfile()

	var free, total uint64
	d.must("cuMemGetInfo", d.driver.MemGetInfo(&free, &total))
	d.available = int64(free)
	return nil
}

// enter makes the card's context current until leave. A context belongs to an OS
// thread, and a goroutine may change threads between any two calls.
func (d *Device) enter() {
	runtime.LockOSThread()
	if result := d.driver.CtxSetCurrent(d.context); result != nvidia.Success {
		runtime.UnlockOSThread()
		d.must("cuCtxSetCurrent", result)
	}
}

func (d *Device) leave() { runtime.UnlockOSThread() }

// must turns a failed call of the driver into a device.Failure.
func (d *Device) must(call string, result nvidia.Result) { d.check(d.driver.Check(call, result)) }

func (d *Device) check(err error) {
	if err != nil {
		panic(device.Failure{Err: d.named(err)})
	}
}

func (d *Device) named(err error) error {
	return fmt.Errorf("GPU %d (%s): %w", d.card.Index, d.card.Name, err)
}

func (d *Device) atClose(call string, undo func() nvidia.Result) {
	d.cleanup = append(d.cleanup, func() error { return d.driver.Check(call, undo()) })
}

// newStream returns a stream that is ordered with no other. Lower priorities run first.
func (d *Device) newStream(priority int32) nvidia.Stream {
	var stream nvidia.Stream
	d.must("cuStreamCreate", d.driver.StreamCreateWithPriority(&stream, nvidia.StreamNonBlocking, priority))
	d.atClose("cuStreamDestroy", func() nvidia.Result { return d.driver.StreamDestroy(stream) })
	return stream
}

func (d *Device) newEvent() nvidia.Event {
	var event nvidia.Event
	d.must("cuEventCreate", d.driver.EventCreate(&event, nvidia.EventDisableTiming))
	d.atClose("cuEventDestroy", func() nvidia.Result { return d.driver.EventDestroy(event) })
	return event
}

// Card returns the card that d runs on.
func (d *Device) Card() Card { return d.card }

// Libraries returns the driver, cuBLAS and NVRTC that d uses.
func (d *Device) Libraries() (driver, blas, compiler nvidia.Library) {
	return d.driver.Library, d.blas.Library, d.compiler.Library
}

// Precision returns the precision of products.
func (d *Device) Precision() Precision { return d.precision }

// SetPrecision sets the type that Info tells passes to multiply in, and whether float32 products use TF32.
func (d *Device) SetPrecision(p Precision) error {
	if err := d.card.Supports(p); err != nil {
		return err
	}
	d.precision = p
	return nil
}

// Info implements device.Device.
func (d *Device) Info() device.Info {
	return device.Info{
		Kind:           "cuda",
		Name:           d.card.Name,
		Compute:        d.precision.Compute(),
		FusesAttention: d.flashes,
		Memory:         d.available,
		PeakFLOPs:      d.card.peakFLOPs(d.precision),
		// A piece and the copies that products make of it take about a twelfth of the card.
		ChunkElements: int(min(d.card.Memory/128, 1<<29)),
	}
}

// Sync implements device.Device.
func (d *Device) Sync() {
	d.enter()
	defer d.leave()
	result := d.driver.StreamSynchronize(d.stream)
	if cause := d.broken.Load(); cause != nil {
		d.check(*cause)
	}
	d.must("cuStreamSynchronize", result)
}

// Close closes the groups that are still open, and gives back all that d holds.
func (d *Device) Close() (err error) {
	if len(d.cleanup) == 0 {
		return nil
	}
	defer device.Catch(&err)
	d.enter()
	defer d.leave()
	for _, group := range d.exchanges.groups {
		err = errors.Join(err, group.Close())
	}
	failure := d.driver.Check("cuCtxSynchronize", d.driver.CtxSynchronize())
	for i := len(d.cleanup) - 1; i >= 0; i-- {
		// After a kernel's fault every call repeats it, so the first failure is enough.
		if undone := d.cleanup[i](); failure == nil {
			failure = undone
		}
	}
	d.cleanup = nil
	return errors.Join(err, failure)
}
