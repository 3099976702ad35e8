package bitmap

import (
	"context"
	"time"

	"github.com/bitspan/bitspan/proxy/nodes"
)

// watchdog does for a stream what Patience does for other requests: a plan that waits for a silent node gives up its
// hold, so that others can use its keys on the healthy ones.
type watchdog struct {
	patience time.Duration
	timer    *time.Timer
	cancel   context.CancelCauseFunc
}

// newWatchdog gives a context that ends with nodes.ErrStalled after so long without progress, unless that is 0.
func newWatchdog(ctx context.Context, patience time.Duration) (context.Context, *watchdog) {
	w := &watchdog{patience: patience}
	ctx, w.cancel = context.WithCancelCause(ctx)
	if patience > 0 {
		w.timer = time.AfterFunc(patience, func() { w.cancel(nodes.ErrStalled) })
	}
	return ctx, w
}

func (w *watchdog) progress() {
	if w.timer != nil {
		w.timer.Reset(w.patience)
	}
}

func (w *watchdog) stop() {
	if w.timer != nil {
		w.timer.Stop()
	}
	w.cancel(nil)
}
