// Package importer copies the keys and functions of a Redis or Valkey that is in use into another, follows its changes,
// and compares the two. Either side may be one server, a cluster or a proxy. It never writes to the source.
//
// All of it rests on one step that is safe to repeat: read a key on the source as it is now, and make the target's
// the same. A scan and the source's key tracking only supply names for that step. Whenever a name may have been
// missed, the import goes over all keys again.
package importer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/redis/go-redis/v9/logging"
	"golang.org/x/sync/errgroup"
)

// AllDatabases as the source's DB copies each database to the one of the same number.
const AllDatabases = -1

// watchInterval is how often the source's layout and functions are read.
const watchInterval = time.Second

// Endpoint says how to reach a server, or any node of a cluster.
type Endpoint struct {
	Addr           string
	DB             int
	User, Password string
	// TLS gives the settings for a host. It is nil for plain text.
	TLS func(host string) *tls.Config
}

// Config describes an import or a comparison.
type Config struct {
	From, To Endpoint
	// Finish, if not nil, makes the import follow the source's changes until it is closed.
	Finish <-chan struct{}
	// Replace accepts a target that has keys, and deletes those that the source lacks.
	Replace bool
	// KeysPerSecond and BytesPerSecond limit what is read from the source. Zero is no limit.
	KeysPerSecond, BytesPerSecond int
	// Timeout is how long a connection may be silent, and RetryFor how long a server may keep failing.
	Timeout, RetryFor time.Duration
	// Out gets what there is to say, and a line of progress at each ProgressInterval.
	Out              io.Writer
	ProgressInterval time.Duration
}

// A run's plain fields belong to the goroutine that called Import or Verify.
type run struct {
	Config
	source, target *server
	limits         limits
	out            *log.Logger
	began          time.Time

	// databases only grows, since one that was emptied on the source still has keys on the target.
	databases []database
	// marker is this run's value of markerKey.
	marker string
	// mayHaveExtras is set once the target can hold keys that the source lacks.
	mayHaveExtras bool
	// evictedBefore is the target's count of evicted keys at the start.
	evictedBefore int64
	// valueLimit is the size of the largest DUMP that the target takes.
	valueLimit int64
	// libraries holds the code of the function libraries that were copied, by name.
	libraries map[string]string

	// status gives the line of progress.
	status        atomic.Pointer[func() string]
	copied, bytes atomic.Int64
	lastCopied    atomic.Pointer[string]
}

// database pairs a database of the source with the target's.
type database struct{ from, to int }

// restart is the reason why names may have been missed, so that all keys must be gone over again.
type restart string

func (r restart) Error() string { return string(r) }

// Import makes the target equal to the source. If it fails, or ctx ends, the same call can be made again.
func Import(ctx context.Context, config Config) error {
	return withRun(ctx, config, func(r *run) error {
		if err := r.retryFor(ctx, checkRetryFor, func() error { return r.check(ctx) }); err != nil {
			return fmt.Errorf("nothing was copied: %w", err)
		}
		if err := r.copyAll(ctx); err != nil {
			return fmt.Errorf("the import is not complete, and can be run again: %w", err)
		}
		r.out.Printf("done in %s: %s and %s", time.Since(r.began).Round(time.Millisecond), r.totals(),
			count(int64(len(r.libraries)), "function library", "function libraries"))
		return nil
	})
}

func withRun(ctx context.Context, config Config, work func(*run) error) error {
	logging.Disable() // go-redis would log each failed dial, which the run reports itself
	r := &run{
		Config: config, began: time.Now(), out: log.New(config.Out, "", log.Ltime),
		source: newServer("the source", config.From, config.Timeout),
		target: newServer("the target", config.To, config.Timeout),
		limits: newLimits(config.KeysPerSecond, config.BytesPerSecond),
	}
	r.source.sparesIdleTimes = true
	for _, s := range []*server{r.source, r.target} {
		defer s.close()
		if err := s.connect(ctx); replyHas(err, "NOAUTH") {
			return fmt.Errorf("%w Give its password in a file, with --from-password-file or --to-password-file", err)
		} else if err != nil {
			return err
		}
	}
	r.show(func() string { return "checking both sides" })
	ctx, stop := context.WithCancel(ctx)
	var progress errgroup.Group
	progress.Go(func() error {
		return every(ctx, r.ProgressInterval, func() error {
			r.out.Print((*r.status.Load())())
			return nil
		})
	})
	err := work(r)
	stop()
	_ = progress.Wait() // it ends only by stop
	return err
}

func (r *run) show(status func() string) { r.status.Store(&status) }

func (r *run) totals() string {
	return fmt.Sprintf("copied %s (%s)", keyCount(r.copied.Load()), humanize.Bytes(uint64(r.bytes.Load())))
}

func (r *run) copyAll(ctx context.Context) error {
	if err := r.retry(ctx, func() error { return r.setMarker(ctx) }); err != nil {
		return err
	}
	for {
		err := r.attempt(ctx)
		if err == nil {
			return r.retry(ctx, func() error { return r.removeMarker(ctx) })
		}
		var reason restart
		if !errors.As(err, &reason) {
			return err
		}
		r.out.Printf("%s: going over all keys again", reason)
		r.show(func() string { return "waiting to go over all keys again" })
		if err := sleep(ctx, followInterval); err != nil {
			return err
		}
	}
}

// attempt goes over all keys and then follows, for as long as no name can have been missed.
func (r *run) attempt(outer context.Context) error {
	ctx, abandon := context.WithCancelCause(outer)
	defer abandon(nil)
	var source layout
	changed := newChanges(abandon)
	defer changed.close()
	err := r.retry(ctx, func() (err error) {
		if source, err = r.source.observe(ctx); err != nil {
			return err
		}
		if err := r.addDatabases(ctx, source); err != nil || r.Finish == nil {
			return err
		}
		return changed.track(ctx, r.source, source.primaries)
	})
	if err == nil {
		var watcher errgroup.Group
		watcher.Go(func() error {
			abandon(every(ctx, watchInterval, func() error { return r.checkLayout(ctx, r.source, source) }))
			return nil
		})
		defer watcher.Wait() //nolint:errcheck // its error is the context's cause
		defer abandon(nil)
		err = r.copyAndFollow(ctx, source, changed)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

func (r *run) copyAndFollow(ctx context.Context, source layout, changed *changes) error {
	if err := r.copyFunctions(ctx); err != nil {
		return err
	}
	if r.mayHaveExtras {
		if err := r.deleteExtras(ctx, changed); err != nil {
			return err
		}
	}
	r.mayHaveExtras = true
	if err := r.copyKeys(ctx, source, changed); err != nil {
		return err
	}
	if r.Finish != nil {
		if err := r.follow(ctx, changed); err != nil {
			return err
		}
		if err := r.finish(ctx, source, changed); err != nil {
			return err
		}
	}
	if err := r.checkLayout(ctx, r.source, source); err != nil {
		return err
	}
	return r.checkTarget(ctx)
}

func (r *run) copyKeys(ctx context.Context, source layout, changed *changes) error {
	expected := r.countKeys(source)
	r.out.Printf("copying about %s", keyCount(expected))
	var done atomic.Int64
	r.show(func() string {
		return fmt.Sprintf("copying: %s of about %s, %s", humanize.Comma(done.Load()), keyCount(expected), humanize.Bytes(uint64(r.bytes.Load())))
	})
	for _, db := range r.databases {
		err := r.scan(ctx, r.source, source, db.from, "", func(keys []string) error {
			if err := r.sync(ctx, db, keys); err != nil {
				return err
			}
			done.Add(int64(len(keys)))
			return r.relieve(ctx, changed)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *run) deleteExtras(ctx context.Context, changed *changes) error {
	r.show(func() string { return "looking for keys that only the target has" })
	return r.scanExtras(ctx, func(db database, keys []string) error {
		if err := r.sync(ctx, db, keys); err != nil {
			return err
		}
		return r.relieve(ctx, changed)
	})
}

func count(n int64, one, many string) string {
	if n == 1 {
		return "1 " + one
	}
	return humanize.Comma(n) + " " + many
}

func keyCount(n int64) string { return count(n, "key", "keys") }
