// Package pause lets a goroutine sleep between its rounds: for no longer than its context lasts, or until it is signalled.
package pause

import (
	"context"
	"time"
)

// For reports whether the whole time passed before ctx ended.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// Signal wakes the one goroutine that receives from it. Raising it several times meanwhile counts as once.
type Signal chan struct{}

// NewSignal makes a Signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}
