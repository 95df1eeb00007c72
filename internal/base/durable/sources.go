package durable

import (
	"sync/atomic"

	"github.com/millrace/millrace/internal/base/mem"
)

var sourcesTrusted atomic.Bool

// CheckSources returns an error if a file that the command has mapped was cut short or written over. Reading such a
// file need not fault, so the output may be wrong, and every Commit asks this before it touches the earlier one.
func CheckSources() error {
	guard.Lock()
	on := guard.on
	guard.Unlock()
	if !on || sourcesTrusted.Load() {
		return nil
	}
	return mem.EverChanged()
}

// TrustSources turns CheckSources off until done is called. It is for work that checks each piece of input as it
// takes it, and must be able to save when one is bad.
func TrustSources() (done func()) {
	sourcesTrusted.Store(true)
	return func() { sourcesTrusted.Store(false) }
}
