package bitmap

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/metrics"
)

var (
	cacheHits   = metrics.CacheLookups.WithLabelValues("hit")
	cacheMisses = metrics.CacheLookups.WithLabelValues("miss")
)

// fold is one run of a planner.Combine.
type fold struct {
	plan    *planner.Combine
	op      bitmap.Op
	sources []*source
	// total takes in the sources. Until the survey has found a large one, its buffers are small.
	total *bitmap.Accumulator

	// cached has the values that Reads of the way Cached stand for, by their first source.
	cached map[int]*cache.Value
	// draft is room in the cache for the combination of the steady sources, which kept makes.
	draft *cache.Value
	kept  *bitmap.Accumulator
}

func newFold(plan *planner.Combine) *fold {
	return &fold{plan: plan, op: bitmap.Op(plan.Op), sources: newSources(plan.Sources)}
}

// accumulate moves the fold, with what it has so far, into the planes.
func (f *fold) accumulate(planes [][]byte) {
	earlier := f.total
	f.total = bitmap.NewAccumulator(f.op, planes)
	if earlier != nil {
		merge(deliveries(nil, f.total, earlier.Finish()))
	}
	for _, s := range f.sources {
		s.feed(f.total)
	}
}

// choose has the planner choose the reads, given what the cache holds.
func (f *fold) choose(w *workspace, mayWrite bool) {
	facts := make([]planner.SourceFacts, len(f.sources))
	places := map[*cache.Version]int{}
	var once, repeated []*cache.Version
	for i, s := range f.sources {
		facts[i] = planner.SourceFacts{Size: int64(s.size), Inline: s.inline, Steady: s.steady}
		if s.version == nil {
			continue
		}
		if places[s.version] = i; s.Twice {
			repeated = append(repeated, s.version)
		} else {
			once = append(once, s.version)
		}
	}
	f.cached = map[int]*cache.Value{}
	for n, value := range append(w.cache.Find(f.op, once), w.cache.Find("", repeated)...) {
		w.hold(value)
		for _, member := range value.Members {
			facts[places[member]].Cached = n + 1
			f.cached[places[member]] = value
		}
	}
	f.plan.ChooseReads(facts, mayWrite)
}

// draftCombination asks the cache for room for the reads that the planner would keep.
func (f *fold) draftCombination(w *workspace) {
	var members []*cache.Version
	for _, read := range f.plan.Reads {
		for _, i := range read.Sources {
			if read.Keep {
				members = append(members, f.sources[i].version)
			}
		}
	}
	if len(members) == 0 {
		return
	}
	if f.draft = w.hold(w.cache.DraftCombination(f.op, members)); f.draft != nil {
		f.kept = bitmap.NewAccumulator(f.op, f.draft.Planes)
	}
}

// schedule adds the fold's reads to those to come from nodes and from the cache.
func (f *fold) schedule(w *workspace, transfers []*transfer, cached []delivery) ([]*transfer, []delivery) {
	for _, read := range f.plan.Reads {
		if read.Way == planner.Inline {
			continue
		}
		sources := make([]*source, len(read.Sources))
		for n, i := range read.Sources {
			if sources[n] = f.sources[i]; sources[n].version != nil {
				w.cache.Use(sources[n].version)
			}
		}
		first := sources[0]
		to := first.sink
		if read.Keep && f.kept != nil {
			to = f.kept
		}
		if read.Way == planner.Cached {
			cacheHits.Add(float64(len(sources)))
			cached = deliveries(cached, to, f.cached[read.Sources[0]].Planes)
			continue
		}
		cacheMisses.Add(float64(len(sources)))
		t := newTransfer(f.op, sources, to)
		if read.Way == planner.Fetch && first.version != nil {
			t.draft = w.hold(w.cache.DraftCopy(first.version, first.steady))
		}
		transfers = append(transfers, t)
	}
	return transfers, cached
}

// conclude adds the steady sources' combination to the total, and keeps it if
// every value in it was the one expected.
func (f *fold) conclude(transfers []*transfer) {
	if f.kept == nil {
		return
	}
	merge(deliveries(nil, f.total, f.kept.Finish()))
	if !slices.ContainsFunc(transfers, func(t *transfer) bool { return t.sink == sink(f.kept) && !t.faithful }) {
		f.draft.Keep()
	}
}

// gather brings the values that the survey left to their sinks: from the cache,
// while the rest come from the nodes.
func (r *runner) gather(ctx context.Context, w *workspace, folds []*fold, buffer int) error {
	var (
		transfers []*transfer
		cached    []delivery
	)
	for _, f := range folds {
		transfers, cached = f.schedule(w, transfers, cached)
	}
	var merging sync.WaitGroup
	if len(cached) > 0 {
		merging.Go(func() { merge(cached) })
	}
	transfers, err := r.transfer(ctx, transfers, buffer)
	if merging.Wait(); err != nil {
		return err
	}
	for _, f := range folds {
		f.conclude(transfers)
	}
	return nil
}

// delivery is a value in the proxy's memory, for a sink that has room for it.
type delivery struct {
	to    sink
	value []byte
}

func deliveries(all []delivery, to sink, planes [][]byte) []delivery {
	for _, plane := range planes {
		all = append(all, delivery{to, plane})
	}
	return all
}

// bytesPerWorker is the least work that is worth another goroutine.
const bytesPerWorker = 32 << 20

// merge goes stripe by stripe, so that each stripe of a sink is brought from
// memory once, however many values there are.
func merge(all []delivery) {
	total, longest := 0, 0
	for _, d := range all {
		d.to.Begin(len(d.value))
		total, longest = total+len(d.value), max(longest, len(d.value))
	}
	var next atomic.Int64
	work := func() {
		for {
			at := int(next.Add(bitmap.Stripe) - bitmap.Stripe)
			if at >= longest {
				return
			}
			for _, d := range all {
				if at < len(d.value) {
					d.to.Write(at, d.value[at:min(at+bitmap.Stripe, len(d.value))])
				}
			}
		}
	}
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0)-1, total/bytesPerWorker) {
		workers.Go(work)
	}
	work()
	workers.Wait()
}
