// Package wait has the two ways in which a goroutine waits for its next round: for a time, and for a signal.
package wait

import (
	"context"
	"time"
)

// For waits for a while, or fails with the reason why ctx has ended.
func For(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(d):
		return nil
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
