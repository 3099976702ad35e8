package bitmap

import (
	"cmp"
	"context"
	"slices"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/query"
)

// follower is the last sink of an evaluation's only transfer, which is usually today's bitmap. It adds the cached values
// to each stripe that arrives, and runs the actions on it. So that is done while the node sends the next one, and while
// the stripe is in the core's own cache.
type follower struct {
	*evaluation
	source *source
	cached []delivery
	// err is why there is no room for the results.
	err error
	// reached is how far the actions have been run.
	reached int
}

// mayFollow reports whether the transfers leave nothing to do that needs whole values.
func (e *evaluation) mayFollow(transfers []*transfer) bool {
	return len(transfers) == 1 && len(transfers[0].sources) == 1 && len(e.outcomes) > 0 &&
		!slices.ContainsFunc(e.folds, (*fold).keeps) &&
		!slices.ContainsFunc(e.query.Actions, func(a query.Action) bool { return a.Verb == query.Scan })
}

// follow runs the transfer, and with it the actions.
func (e *evaluation) follow(t *transfer, cached []delivery, done func([]byte)) error {
	f := &follower{evaluation: e, source: t.sources[0], cached: cached}
	t.feeds = append(t.feeds, feed{f, 1})
	if err := e.transfer([]*transfer{t}, done); err != nil || f.err != nil {
		return cmp.Or(err, f.err)
	}
	e.followed = true
	if f.reached >= e.length {
		return nil
	}
	return e.Work(func(context.Context) error { // the value was not the longest
		rest := e.length - f.reached
		return eachStripe(rest, rest*(len(cached)+1), func(from, to int) { f.finish(f.reached+from, f.reached+to) })
	})
}

// Begin comes after that of the folds, so all their lengths are now known.
func (f *follower) Begin(length int) bool {
	begin(f.cached)
	f.source.size = length
	f.takeValues(f.folds)
	f.err = f.placeResults()
	return true
}

func (f *follower) WritePlane(_, at int, _ []byte) {
	if f.err == nil {
		f.reached = min(at+bitmap.Stripe, f.length)
		f.finish(at, f.reached)
	}
}

func (f *follower) finish(from, to int) {
	mergeStripe(f.cached, from, to)
	f.evaluateStripe(from, to)
}
