package bitmap

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/query"
	"github.com/bitspan/bitspan/proxy/metrics"
)

var (
	cacheHits   = metrics.CacheLookups.WithLabelValues("hit")
	cacheMisses = metrics.CacheLookups.WithLabelValues("miss")
)

// fold is one run of a query.Fold.
type fold struct {
	*query.Fold
	// total takes in the sources, in planes. Those are small unless it has a large source.
	total  bitmap.Accumulator
	planes bitmap.Planes

	// cached has the values that Reads of the way Cached stand for, by their terms.
	cached []*cache.Value
	// whole, if not nil, is a cached value that stands for all the terms.
	whole *cache.Value
	// draft is room in the cache for the combination of the steady sources, which kept makes.
	draft *cache.Value
	kept  *bitmap.Accumulator
}

// apart reports whether each source has a feed of its own, and the fold no value.
func (f *fold) apart() bool { return f.Planes == 0 }

// keeps reports whether it makes a combination for the cache.
func (f *fold) keeps() bool { return f.kept != nil }

func (f *fold) start(e *evaluation) {
	if f.apart() {
		return
	}
	for range f.Planes {
		f.planes = append(f.planes, e.smallBuffer())
	}
	f.total.Reset(f.Op, f.planes)
	for _, term := range f.Terms {
		s := e.sources[term.Source]
		s.feeds = append(s.feeds, feed{&f.total, term.Times})
	}
}

func (f *fold) value() bitmap.Planes {
	switch {
	case f.apart():
		return nil
	case f.whole != nil:
		return f.whole.Planes
	}
	return f.total.Finish()
}

func (f *fold) forget() {
	f.Fold, f.planes, f.cached, f.whole, f.draft, f.kept = nil, emptied(f.planes), nil, nil, nil, nil
}

func (f *fold) hasLarge(e *evaluation) bool {
	return slices.ContainsFunc(f.Terms, func(term query.Term) bool { return e.sources[term.Source].isLarge() })
}

// choose finds what the cache holds of the sources, and has the query choose how each is read.
func (f *fold) choose(e *evaluation) {
	facts := make([]query.Facts, len(f.Terms))
	places := make(map[*cache.Version]int, len(f.Terms))
	once, repeated := make([]*cache.Version, 0, len(f.Terms)), []*cache.Version(nil)
	for i, term := range f.Terms {
		s := e.sources[term.Source]
		facts[i] = query.Facts{Size: int64(s.size), Inline: !s.isLarge(), Steady: s.steady && !f.apart()}
		if s.version == nil {
			continue
		}
		places[s.version] = i
		if term.Times > 1 {
			repeated = append(repeated, s.version)
		} else {
			once = append(once, s.version)
		}
	}
	f.cached = make([]*cache.Value, len(f.Terms))
	for n, value := range append(e.cache.Find(f.Kind, once), e.cache.Find(cache.Copy, repeated)...) {
		e.pin(value)
		for _, member := range value.Members {
			facts[places[member]].Cached = n + 1
			f.cached[places[member]] = value
		}
	}
	e.query.ChooseReads(f.Fold, facts, e.call.Command.Write)
}

// enlarge moves the fold, with the small sources that it has, into buffers for large ones.
func (f *fold) enlarge(e *evaluation) error {
	if f.apart() || !f.hasLarge(e) {
		return nil
	}
	if len(f.Reads) == 1 && f.Reads[0].Way == query.Cached && f.Terms[0].Times == 1 {
		f.whole = f.cached[0]
		return nil
	}
	earlier := slices.Clone(f.total.Finish())
	for i := range f.planes {
		var err error
		if f.planes[i], err = e.buffer(); err != nil {
			return err
		}
	}
	f.total.Reset(f.Op, f.planes)
	if !slices.ContainsFunc(f.Reads, func(read query.Read) bool { return read.Way == query.Inline }) {
		return nil
	}
	return merge([]delivery{{feed{&f.total, 1}, earlier}})
}

// draftCombination asks the cache for room for the reads that are to be kept.
func (f *fold) draftCombination(e *evaluation) {
	var members []*cache.Version
	for _, read := range f.Reads {
		for _, i := range read.Terms {
			if read.Keep {
				members = append(members, e.sources[f.Terms[i].Source].version)
			}
		}
	}
	if len(members) == 0 {
		return
	}
	f.draft = e.pin(e.cache.DraftCombination(f.Kind, members))
	if f.draft != nil {
		f.kept = new(bitmap.Accumulator)
		f.kept.Reset(f.Op, slices.Clone(f.draft.Planes))
	}
}

// schedule adds the fold's reads to those to come from nodes and from the cache.
func (f *fold) schedule(e *evaluation, transfers []*transfer, cached []delivery) ([]*transfer, []delivery) {
	for _, read := range f.Reads {
		if read.Way == query.Inline {
			continue
		}
		sources := make([]*source, len(read.Terms))
		for n, i := range read.Terms {
			sources[n] = e.sources[f.Terms[i].Source]
			e.cache.Use(sources[n].version)
		}
		first, to := sources[0], feed{&f.total, f.Terms[read.Terms[0]].Times}
		if f.apart() {
			to = first.feeds[0]
		} else if read.Keep && f.kept != nil {
			to.to = f.kept
		}
		if read.Way == query.Cached {
			cacheHits.Add(float64(len(sources)))
			if f.whole == nil {
				cached = append(cached, delivery{to, f.cached[read.Terms[0]].Planes})
			}
			continue
		}
		if first.transfer == nil {
			cacheMisses.Add(float64(len(sources)))
			transfers = append(transfers, newTransfer(f.Op, sources, nil))
			if read.Way == query.Fetch && first.version != nil {
				first.transfer.draft = e.pin(e.cache.DraftCopy(first.version, first.steady))
			}
		}
		first.transfer.feeds = append(first.transfer.feeds, to)
	}
	return transfers, cached
}

// conclude adds the steady sources' combination to the total, and keeps it if
// every value in it was the one expected.
func (f *fold) conclude(e *evaluation) error {
	if f.kept == nil {
		return nil
	}
	if err := merge([]delivery{{feed{&f.total, 1}, f.kept.Finish()}}); err != nil {
		return err
	}
	for _, read := range f.Reads {
		for _, i := range read.Terms {
			if read.Keep && read.Way != query.Cached && !e.sources[f.Terms[i].Source].transfer.faithful {
				return nil
			}
		}
	}
	f.draft.Keep()
	return nil
}

// gather brings the values that the survey left to their folds: from the cache,
// while the rest come from the nodes.
func (e *evaluation) gather(sources []*source, folds []*fold) error {
	// Memory comes before anything is taken from the cache, which could not then give way.
	if err := e.makeRoom(sources, folds); err != nil {
		return err
	}
	var (
		transfers []*transfer
		cached    []delivery
	)
	for _, f := range folds {
		f.choose(e)
		if err := f.enlarge(e); err != nil {
			return err
		}
		f.draftCombination(e)
	}
	for _, f := range folds {
		transfers, cached = f.schedule(e, transfers, cached)
	}
	// Each source is given back once it has been read. That is right only if a failure can start everything again.
	done := func([]byte) {}
	if e.MayRestart && e.Exclusive {
		done = e.DoneFunc()
		for _, s := range sources {
			if s.transfer == nil {
				done(s.Key) // which the loop gets to while the transfers run
			}
		}
	}

	began := e.Now()
	if e.mayFollow(transfers) {
		return e.gathered(began, e.follow(transfers[0], cached, done))
	}
	var mergeErr error
	if len(cached) > 0 {
		e.merging.Go(func() { mergeErr = panics.Try(func() error { return merge(cached) }) })
	}
	transferErr := e.transfer(transfers, done)
	if len(cached) == 0 && !slices.ContainsFunc(folds, (*fold).keeps) {
		return e.gathered(began, transferErr)
	}
	return e.gathered(began, e.Work(func(context.Context) error {
		e.merging.Wait()
		err := cmp.Or(transferErr, mergeErr)
		for i := 0; i < len(folds) && err == nil; i++ {
			err = folds[i].conclude(e)
		}
		return err
	}))
}

func (e *evaluation) gathered(began time.Time, err error) error {
	if err == nil {
		e.excuse(began)
		e.unpin()
	}
	return err
}

// makeRoom takes the memory for large sources and results.
func (e *evaluation) makeRoom(sources []*source, folds []*fold) error {
	total, buffers := 0, 0
	for _, s := range sources {
		if s.isLarge() {
			total, e.room = total+s.size, max(e.room, s.size, e.floor, cache.Small+1)
		}
	}
	for _, f := range folds {
		if f.hasLarge(e) {
			buffers += f.Planes
		}
	}
	// A lone result takes the place of a fold's value.
	if stores := e.stores(); stores > 1 || buffers == 0 {
		buffers += stores
	}
	return e.reserve(int64(buffers)*memory.Footprint(e.room)+int64(e.links()*e.linkBuffer()), total >= slowBytes)
}

// delivery is a value in the proxy's memory, for a sink that has room for it.
type delivery struct {
	feed
	planes bitmap.Planes
}

// merge goes stripe by stripe, so that each stripe of a sink is brought from
// memory once, however many values there are.
func merge(all []delivery) error {
	total, longest := begin(all)
	return eachStripe(longest, total, func(from, to int) { mergeStripe(all, from, to) })
}

// begin announces values to their sinks.
func begin(all []delivery) (total, longest int) {
	for _, d := range all {
		d.to.Begin(len(d.planes[0]))
		total, longest = total+len(d.planes)*len(d.planes[0]), max(longest, len(d.planes[0]))
	}
	return total, longest
}

func mergeStripe(all []delivery, from, to int) {
	for _, d := range all {
		for i, plane := range d.planes {
			if from < len(plane) {
				d.write(i, from, plane[from:min(to, len(plane))])
			}
		}
	}
}

// bytesPerWorker is the least work that is worth another goroutine.
const bytesPerWorker = 16 << 20

// eachStripe calls f for the stripes of a value, from several goroutines if it goes through many bytes in all.
func eachStripe(length, total int, f func(from, to int)) error {
	if total < bytesPerWorker {
		for at := 0; at < length; at += bitmap.Stripe {
			f(at, min(at+bitmap.Stripe, length))
		}
		return nil
	}
	var (
		next    atomic.Int64
		workers errgroup.Group
	)
	work := func() (err error) {
		defer panics.Catch(&err)
		for {
			at := int(next.Add(bitmap.Stripe) - bitmap.Stripe)
			if at >= length {
				return nil
			}
			f(at, min(at+bitmap.Stripe, length))
		}
	}
	for range min(runtime.GOMAXPROCS(0)-1, total/bytesPerWorker) {
		workers.Go(work)
	}
	return cmp.Or(work(), workers.Wait())
}
