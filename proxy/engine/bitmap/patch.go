package bitmap

import (
	"slices"
	"strconv"
	"sync/atomic"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
)

const (
	// spanCost is how many bytes of a SET take about as long as one more SETRANGE.
	spanCost = 2 << 10
	// mostCost bounds the memory of a patch's commands, and how long they keep their node from others.
	mostCost = 16 << 20
)

var setrange = []byte("SETRANGE")

// patch is the parts in which a result differs from a copy of its destination. Its methods may be called on nil.
type patch struct {
	old    *cache.Value
	result []byte
	// spans are by stripe.
	spans [][]bitmap.Span
	// left is what further spans may cost. A patch is given up if it costs more than half of what the SET does.
	left atomic.Int64
}

// newPatch takes over the use of a copy, which may be nil.
func newPatch(old *cache.Value, result []byte) *patch {
	if old == nil {
		return nil
	}
	if len(old.Planes[0]) > len(result) { // no command makes a string shorter
		old.Release()
		return nil
	}
	p := &patch{old: old, result: result, spans: make([][]bitmap.Span, len(result)/bitmap.Stripe+1)}
	p.left.Store(int64(min(len(result)/2, mostCost)))
	return p
}

func (p *patch) givenUp() bool { return p != nil && p.left.Load() < 0 }

// compare takes in a stripe of the result. Any goroutine may call it.
func (p *patch) compare(from, to int) {
	if p == nil || p.givenUp() {
		return
	}
	p.spans[from/bitmap.Stripe] = bitmap.Differences(p.old.Planes[0], p.result, from, to)
	for _, span := range p.spans[from/bitmap.Stripe] {
		p.left.Add(-int64(spanCost + span.To - span.From))
	}
}

// commands turn a version of the destination into the result. They are nil if the patch is not for that version.
func (p *patch) commands(key []byte, version *cache.Version) (commands []resp.Args) {
	if p == nil || p.givenUp() || p.old.Members[0] != version {
		return nil
	}
	spans := slices.Concat(p.spans...)
	if len(spans) == 0 { // it is still a write, to those who watch or track the key
		spans = []bitmap.Span{{To: 1}}
	}
	// The last goes first, so that the node makes the value longer at most once.
	for _, span := range slices.Backward(spans) {
		commands = append(commands, resp.Args{setrange, key, strconv.AppendInt(nil, int64(span.From), 10), p.result[span.From:span.To]})
	}
	return commands
}

func (p *patch) release() {
	if p != nil {
		p.old.Release()
	}
}
