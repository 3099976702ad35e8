//go:build kube

package kube

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	ledgerKeys    = 1024
	ledgerWriters = 4
	writeInterval = 10 * time.Millisecond
	// replicationLag is the most that a crash may lose of what came before it.
	replicationLag = time.Second
)

// ledger records acknowledged writes. Each sets a bit of its own in one of a few bitmaps, so a bitmap that
// was replaced by an older or a newer one shows as lost writes, as does one that is missing.
type ledger struct {
	mu     sync.Mutex
	issued int
	acked  []entry
	errors []error
}

type entry struct {
	n  int
	at time.Time
}

func (e entry) key() string   { return "ledger:" + strconv.Itoa(e.n%ledgerKeys) }
func (e entry) offset() int64 { return int64(e.n / ledgerKeys) }

// write sets the next bit, and reads back an earlier one.
func (l *ledger) write(ctx context.Context, client *redis.Client) {
	l.mu.Lock()
	e := entry{n: l.issued}
	l.issued++
	l.mu.Unlock()
	err := client.SetBit(ctx, e.key(), e.offset(), 1).Err()
	e.at = time.Now()

	l.mu.Lock()
	if err == nil {
		l.acked = append(l.acked, e)
		e = l.acked[e.n*7919%len(l.acked)]
	}
	l.mu.Unlock()
	if err == nil {
		var bit int64
		if bit, err = client.GetBit(ctx, e.key(), e.offset()).Result(); err == nil && bit == 0 {
			err = fmt.Errorf("bit %d of %s reads as unset", e.offset(), e.key())
		}
	}
	if err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.errors = append(l.errors, fmt.Errorf("%s: %w", time.Now().Format(time.TimeOnly), err))
	}
}

func (l *ledger) count() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.acked)
}

// writing runs the change under steady writers, waits for Ready, and returns the errors that they saw.
func (r rig) writing(change func()) []error {
	r.T.Helper()
	client := r.Redis(store)
	for r.issued < ledgerKeys {
		r.write(r.T.Context(), client)
	}
	r.errors = nil
	ctx, stop := context.WithCancel(r.T.Context())
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()
	for range ledgerWriters {
		wg.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(writeInterval) {
				r.write(context.WithoutCancel(ctx), client)
			}
		})
	}
	r.awaitWrites()
	change()
	r.settle()
	r.awaitWrites()
	stop()
	wg.Wait()
	return r.errors
}

func (r rig) awaitWrites() {
	r.T.Helper()
	want := r.count() + 100
	r.Eventually(Patience, func() error {
		if r.count() < want {
			return fmt.Errorf("the writers are stuck at %d writes", r.count())
		}
		return nil
	})
}

// audit reads every acknowledged write back. It fails for one that is missing, unless that is excused.
func (r rig) audit(excused func(entry) bool) {
	r.T.Helper()
	pipe := r.Redis(store).Pipeline()
	bitmaps := make([]*redis.StringCmd, ledgerKeys)
	for n := range bitmaps {
		bitmaps[n] = pipe.GetRange(r.T.Context(), entry{n: n}.key(), 0, -1)
	}
	_, err := pipe.Exec(r.T.Context())
	r.Check(err)
	total, lost := len(r.acked), []entry(nil)
	r.acked = slices.DeleteFunc(r.acked, func(e entry) bool {
		bitmap, at := bitmaps[e.n%ledgerKeys].Val(), int(e.offset())
		missing := at/8 >= len(bitmap) || bitmap[at/8]&(0x80>>(at%8)) == 0
		if missing && !excused(e) {
			lost = append(lost, e)
		}
		return missing
	})
	if len(lost) > 0 {
		r.T.Fatalf("%d of %d acknowledged writes are lost, from %s at %s on", len(lost), total, lost[0].key(), lost[0].at.Format(time.StampMilli))
	}
	r.T.Logf("%d writes read back; %d went with the fault; clients saw %d errors", len(r.acked), total-len(r.acked), len(r.errors))
}

// planned checks that a change loses nothing and shows clients no error.
func (r rig) planned(change func()) {
	r.T.Helper()
	if errs := r.writing(change); len(errs) > 0 {
		r.T.Errorf("clients saw %d errors, first %v", len(errs), errs[:min(5, len(errs))])
	}
	r.audit(func(entry) bool { return false })
}

// outage checks that a change loses nothing, though clients may see errors.
func (r rig) outage(change func()) {
	r.T.Helper()
	r.writing(change)
	r.audit(func(entry) bool { return false })
}

// crash checks that a fault loses at most the writes that were still being replicated.
func (r rig) crash(fault, then func()) {
	r.T.Helper()
	var from, to time.Time
	r.writing(func() {
		from = time.Now().Add(-replicationLag)
		fault()
		to = time.Now()
		then()
	})
	r.audit(func(e entry) bool { return e.at.After(from) && e.at.Before(to) })
}
