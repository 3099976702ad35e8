package importer

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

const (
	// followInterval lets changes gather, so that a busy key is copied once for many writes.
	followInterval = 100 * time.Millisecond
	// caughtUpLag is the most that the target may trail by to count as caught up.
	caughtUpLag = time.Second
	// quietTime is how long the end of an import listens for a client that was not stopped.
	quietTime = time.Second
)

// follow copies what changes until Finish is closed.
func (r *run) follow(ctx context.Context, changed *changes) error {
	// upTo is the time before which every change is on the target.
	var upTo atomic.Pointer[time.Time]
	r.show(func() string {
		if last := upTo.Load(); last != nil {
			return fmt.Sprintf("following: %.1f s behind, %s", time.Since(*last).Seconds(), r.totals())
		}
		return "catching up: " + r.totals()
	})
	var lastCheck time.Time
	for caughtUp := false; ; {
		began := time.Now()
		if err := r.catchUp(ctx, changed); err != nil {
			return err
		}
		upTo.Store(&began)
		quick := time.Since(began) < caughtUpLag
		if time.Since(lastCheck) >= watchInterval {
			if err := r.copyFunctions(ctx); err != nil {
				return err
			}
			if err := r.checkTarget(ctx); err != nil {
				return err
			}
			lastCheck = time.Now()
		}
		if quick && !caughtUp {
			caughtUp = true
			r.out.Print("caught up. To cut over, stop the source's clients and then press Ctrl-C")
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-r.Finish:
			return nil
		case <-time.After(time.Until(began.Add(followInterval))):
		}
	}
}

// finish copies all that was written before it began. It ends even if the source is still being written.
func (r *run) finish(ctx context.Context, source layout, changed *changes) error {
	r.show(func() string { return "finishing: " + r.totals() })
	if err := r.catchUp(ctx, changed); err != nil {
		return err
	}
	quietFrom := time.Now()
	// Key tracking is silent about consumer groups: XREADGROUP, XACK, XCLAIM and XGROUP change a stream unannounced.
	for _, db := range r.databases {
		if err := r.scan(ctx, r.source, source, db.from, "stream", func(keys []string) error { return r.sync(ctx, db, keys) }); err != nil {
			return err
		}
	}
	if err := r.copyFunctions(ctx); err != nil {
		return err
	}
	if err := sleep(ctx, quietTime-time.Since(quietFrom)); err != nil {
		return err
	}
	// Keys go on expiring when the clients have stopped, so only those that exist are a sign of writes.
	before := r.copied.Load()
	if err := r.catchUp(ctx, changed); err != nil {
		return err
	}
	if late := r.copied.Load() - before; late > 0 {
		r.out.Printf("warning: the source is still being written (%s while finishing, such as %.200q), and later writes will not be on the target",
			keyCount(late), *r.lastCopied.Load())
	}
	return nil
}

// catchUp copies every change that the source made before the call.
func (r *run) catchUp(ctx context.Context, changed *changes) error {
	if err := changed.await(ctx); err != nil {
		return err
	}
	return r.syncChanged(ctx, changed)
}

// relieve keeps the changed names from piling up during a scan. Until they are many it leaves them, or a busy key
// would be copied again after each page.
func (r *run) relieve(ctx context.Context, changed *changes) error {
	if !changed.many() {
		return nil
	}
	return r.syncChanged(ctx, changed)
}

// syncChanged looks in every database, since key tracking does not say which one a key is in.
func (r *run) syncChanged(ctx context.Context, changed *changes) error {
	keys := changed.take()
	for _, db := range r.databases {
		if err := r.sync(ctx, db, keys); err != nil {
			return err
		}
	}
	return nil
}
