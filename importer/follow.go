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

// finish copies the last changes, and fails unless the source then stays quiet. A proxy as the source can announce a write
// after it has answered a later PING, so a first round that is not quiet proves nothing.
func (r *run) finish(ctx context.Context, source layout, changed *changes) error {
	r.show(func() string { return "finishing: " + r.totals() })
	written, err := r.lastRound(ctx, source, changed)
	if err != nil || written == "" {
		return err
	}
	r.out.Printf("%s changed while finishing: listening again", written)
	if written, err = r.lastRound(ctx, source, changed); err != nil || written == "" {
		return err
	}
	return fmt.Errorf("the source is still being written (%s changed while finishing). Stop its clients first", written)
}

// lastRound copies all that was written before it began, and listens for quietTime. It describes the keys that it heard
// were written meanwhile, if there are any.
func (r *run) lastRound(ctx context.Context, source layout, changed *changes) (written string, err error) {
	start, err := r.observe(ctx, r.source)
	if err != nil {
		return "", err
	}
	if err := r.catchUp(ctx, changed); err != nil {
		return "", err
	}
	quietFrom := time.Now()
	// Key tracking is silent about consumer groups: XREADGROUP, XACK, XCLAIM and XGROUP change a stream unannounced.
	for _, db := range r.databases {
		if err := r.scan(ctx, r.source, source, db.from, "stream", func(keys []string) error { return r.sync(ctx, db, keys) }); err != nil {
			return "", err
		}
	}
	if err := r.copyFunctions(ctx); err != nil {
		return "", err
	}
	if err := sleep(ctx, quietTime-time.Since(quietFrom)); err != nil {
		return "", err
	}
	before := r.copied.Load()
	if err := r.catchUp(ctx, changed); err != nil {
		return "", err
	}
	end, err := r.observe(ctx, r.source)
	// Keys and hash fields go on expiring when the clients have stopped. So only keys that exist are a sign of writes, and
	// each field that has expired may account for one.
	if late := r.copied.Load() - before; err == nil && late > max(end.expiredFields-start.expiredFields, 0) {
		written = fmt.Sprintf("%s, such as %.200q,", keyCount(late), *r.lastCopied.Load())
	}
	return written, err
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
	keys := r.source.withoutReserved(changed.take())
	for _, db := range r.databases {
		if err := r.sync(ctx, db, keys); err != nil {
			return err
		}
	}
	return nil
}
