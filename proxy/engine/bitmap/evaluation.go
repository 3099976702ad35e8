package bitmap

import (
	"slices"
	"sync"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
)

const (
	// sourceCost is roughly what an evaluation's records take for each source.
	sourceCost = 1024
	// loopBytes is the most that is combined or counted on the event loop at once.
	loopBytes = 512 << 10
	// mostReused bounds the sources and folds of an evaluation that is kept for another command.
	mostReused = 512
)

// evaluation is one try at a statement, with all the memory that it holds. It belongs to the plan, which lends parts of
// it to goroutines while it waits for them. Evaluations are reused, so that small commands allocate little.
type evaluation struct {
	*statement
	*txn.Attempt

	sources []*source
	folds   []*fold
	// inputs has the value of each fold that has been loaded.
	inputs   []bitmap.Planes
	outcomes []outcome
	// room is the size of a large buffer, or 0 if the survey has brought all sources.
	room int
	// length is that of the actions' values, and followed says that a follower has run them.
	length   int
	followed bool
	// excused says that the time of its transfers is added to the deadline.
	excused bool

	requests []nodes.Request
	asked    []*source
	// merging is the goroutine that combines cached values.
	merging sync.WaitGroup

	grown  int
	taken  int64
	large  [][]byte
	small  []*[cache.Small]byte
	cached []*cache.Value

	// These are made once, since a method value is allocated.
	releaseFunc         func()
	replyOne, replyEach func([][]resp.Value) []byte
}

var (
	evaluations  = sync.Pool{New: func() any { return new(evaluation) }}
	smallBuffers = sync.Pool{New: func() any { return new([cache.Small]byte) }}
)

func newEvaluation(s *statement, a *txn.Attempt) *evaluation {
	e := evaluations.Get().(*evaluation)
	if e.releaseFunc == nil {
		e.releaseFunc, e.replyOne, e.replyEach = e.release, e.firstReply, e.allReplies
	}
	e.statement, e.Attempt, e.excused = s, a, !s.transferred
	e.sources, e.folds = resize(e.sources, len(s.query.Sources)), resize(e.folds, len(s.query.Folds))
	for i, source := range e.sources {
		source.reset(&s.query.Sources[i], s.call.Login.DB)
	}
	for i, f := range e.folds {
		f.Fold = &s.query.Folds[i]
	}
	return e
}

// resize gives n records, among them those that the slice has had before.
func resize[T any](records []*T, n int) []*T {
	records = slices.Grow(records[:0], n)[:n]
	for i := range records {
		if records[i] == nil {
			records[i] = new(T)
		}
	}
	return records
}

// load adds the values of some folds to the inputs. The sources are all those that they have.
func (e *evaluation) load(sources []*source, folds []*fold) error {
	records := len(sources) * sourceCost
	for _, f := range folds {
		records += f.Planes * cache.Small
	}
	if err := e.countSmall(records); err != nil {
		return err
	}
	for _, f := range folds {
		f.start(e)
	}
	if err := e.survey(sources); err != nil {
		return err
	}
	switch {
	case e.Explaining():
		for _, f := range folds {
			f.choose(e)
		}
	case slices.ContainsFunc(sources, (*source).isLarge):
		if err := e.gather(sources, folds); err != nil {
			return err
		}
	}
	if !e.followed {
		e.takeValues(folds)
	}
	return nil
}

func (e *evaluation) takeValues(folds []*fold) {
	for _, f := range folds {
		e.inputs = append(e.inputs, f.value())
	}
}

// countSmall counts the little memory that small sources take. It counts as client traffic if it can, so that small commands
// do not queue behind large ones.
func (e *evaluation) countSmall(n int) error {
	if e.Memory.Grow(n) != nil {
		return e.reserve(int64(n), false)
	}
	e.grown += n
	return nil
}

// buffer gives room for any value of the evaluation, for which memory has been counted.
func (e *evaluation) buffer() ([]byte, error) {
	if e.room == 0 {
		return e.smallBuffer(), nil
	}
	buffer, err := e.Budget.Alloc(e.room)
	e.large = append(e.large, buffer)
	return buffer[:cap(buffer)], err
}

func (e *evaluation) smallBuffer() []byte {
	e.small = append(e.small, smallBuffers.Get().(*[cache.Small]byte))
	return e.small[len(e.small)-1][:]
}

// pin keeps a cached value, which may be nil, until unpin.
func (e *evaluation) pin(value *cache.Value) *cache.Value {
	if value != nil {
		e.cached = append(e.cached, value)
	}
	return value
}

// unpin lets the cache have its values back, except those that are the value of a fold.
func (e *evaluation) unpin() {
	e.cached = slices.DeleteFunc(e.cached, func(value *cache.Value) bool {
		needed := slices.ContainsFunc(e.folds, func(f *fold) bool { return f.whole == value })
		if !needed {
			value.Release()
		}
		return !needed
	})
}

// compute calls f, which goes through so many bytes. It does so on a goroutine if that is long.
func (e *evaluation) compute(bytes int, f func() error) error { return e.WorkIf(bytes > loopBytes, f) }

func (e *evaluation) release() {
	e.merging.Wait() // which has ended, unless the proxy is stopping
	for _, value := range e.cached {
		value.Release()
	}
	for _, buffer := range e.large {
		e.Budget.Free(buffer)
	}
	for _, buffer := range e.small {
		smallBuffers.Put(buffer)
	}
	for i := range e.outcomes {
		e.discard(e.outcomes[i].write)
		e.outcomes[i].replacement.release()
	}
	for _, f := range e.folds {
		f.forget()
	}
	if e.taken > 0 {
		e.Memory.Give(e.taken)
	}
	e.Memory.Shrink(e.grown)
	e.statement, e.Attempt, e.room, e.length, e.followed, e.grown, e.taken = nil, nil, 0, 0, false, 0, 0
	e.cached, e.large, e.small, e.inputs, e.outcomes = emptied(e.cached), emptied(e.large), emptied(e.small), emptied(e.inputs), emptied(e.outcomes)
	if cap(e.sources)+cap(e.folds) <= mostReused {
		evaluations.Put(e)
	}
}

func emptied[T any](s []T) []T {
	clear(s)
	return s[:0]
}
