package bitmap

import (
	"context"
	"strconv"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const (
	// A scan reads windows that widen while set bits come close together.
	narrowestWindow = 1 << 10
	widestWindow    = 64 << 10
	// offsetCost is what an offset takes, as a number and in the reply.
	offsetCost = 32
)

// page is one reply to BITSPAN.SCAN in the making.
type page struct {
	*source
	most    int
	offsets []int64
	// from is the first offset not yet looked at, or 0 after the bitmap's last set bit.
	from int64
}

// scan answers BITSPAN.SCAN.
func (r *runner) scan(ctx context.Context, call *client.Call, account *memory.Account) ([]byte, error) {
	plan, refusal := planner.PlanBitScan(call.Args)
	if refusal != "" {
		return nil, resp.Error(refusal)
	}
	if err := account.Grow(plan.Page*offsetCost + widestWindow); err != nil {
		return nil, err
	}
	how, sources := access{settings: call.Settings()}, newSources([]planner.Source{plan.Source})
	s := &page{source: sources[0], most: plan.Page, from: plan.From}
	err := r.route(ctx, how.settings, sources)
	if err == nil {
		err = spread(ctx, r, []*page{s}, func(ctx context.Context, _ place, _ []*page) error { return r.scanNode(ctx, s) })
	}
	for _, failure := range []error{err, s.refusal} {
		if failure != nil {
			return nil, failure
		}
	}
	reply := resp.AppendArray(resp.AppendInt(resp.AppendArray(nil, 2), s.from), len(s.offsets))
	for _, offset := range s.offsets {
		reply = resp.AppendInt(reply, offset)
	}
	return reply, nil
}

func (r *runner) scanNode(ctx context.Context, s *page) error {
	if !s.at.asking && r.cache.Knows(s.at.Node, s.Key) {
		if err := r.observe(ctx, s.at, []*source{s.source}); err != nil || !s.done || s.refusal != nil {
			return err
		}
		for _, copied := range r.cache.Find("", []*cache.Version{s.version}) {
			cacheHits.Inc()
			s.take(copied.Planes[0], 0, 0)
			copied.Release()
			return nil
		}
		cacheMisses.Inc()
		s.done = false
	}

	conn, err := r.borrow(ctx, s.at)
	if err != nil {
		return err
	}
	defer conn.Release()
	var window []byte
	for width := narrowestWindow; !s.done && s.setback == nil; {
		if width > len(window) {
			window = make([]byte, width)
		}
		before := s.from
		if err := s.step(conn, window[:width]); err != nil {
			return err
		}
		if dense := (s.from-before)/8 < 4*int64(width); dense {
			width = min(4*width, widestWindow)
		} else {
			width = narrowestWindow
		}
	}
	return nil
}

// step reads one window, and has the node find the next set bit after it.
func (s *page) step(conn *link.Stream, window []byte) error {
	number := func(n int) []byte { return strconv.AppendInt(nil, int64(n), 10) }
	start := int(s.from / 8)
	s.at.send(conn, getrange, s.Key, number(start), number(start+len(window)-1))
	s.at.send(conn, []byte("BITPOS"), s.Key, number(1), number(start+len(window)))
	if err := conn.Flush(); err != nil {
		return conn.Fail(err)
	}
	part, err := s.receiveRange(conn, window)
	if err != nil {
		return err
	}
	_, next, err := s.at.receive(conn)
	switch {
	case err != nil || part == nil:
	case next.Err() != nil:
		s.refused(resp.Error(next.Bytes()))
	default:
		s.take(part, start, max(next.Int(), 0))
	}
	return err
}

// take adds the set bits of a part that starts at the byte at. next is the
// offset of the first set bit after that part, or 0 if there is none.
func (s *page) take(part []byte, at int, next int64) {
	// One offset more than the page holds is the next cursor.
	s.offsets = bitmap.AppendOffsets(s.offsets, part, at, s.from, s.most+1)
	if s.from = next; len(s.offsets) > s.most {
		s.offsets, s.from = s.offsets[:s.most], s.offsets[s.most]
	}
	s.done = s.from == 0 || len(s.offsets) == s.most
}
