package bitmap

import (
	"cmp"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/query"
	"github.com/bitspan/bitspan/proxy/engine/ids"
	"github.com/bitspan/bitspan/proxy/engine/txn"
)

const (
	// A scan reads windows that widen while set bits come close together.
	narrowestWindow = 1 << 10
	widestWindow    = 64 << 10
	// offsetCost is what an offset takes, as a number and in the reply.
	offsetCost = 48
)

// page is one reply of a scan in the making. Its From moves on, and is 0 after the bitmap's last set bit.
type page struct {
	query.Page
	offsets []int64
	done    bool
}

// take adds the set bits of a part that starts at the byte at. next is an offset after that part with no set bit in
// between, or 0 if there is no further one.
func (p *page) take(part []byte, at int, next int64) {
	// One offset more than the page holds is the next cursor.
	p.offsets = bitmap.AppendOffsets(p.offsets, part, at, p.From, p.Count+1)
	p.From = next
	if len(p.offsets) > p.Count {
		p.offsets, p.From, p.done = p.offsets[:p.Count], p.offsets[p.Count], true
	}
	p.done = p.done || p.From == 0
}

func (e *evaluation) pageReply(p *page) (reply []byte, err error) {
	reply = resp.AppendInt(resp.AppendArray(nil, 2), p.From)
	if p.IDs != nil {
		return ids.AppendMembers(reply, e.Attempt, p.IDs, p.offsets)
	}
	err = e.compute(len(p.offsets)*offsetCost, func() error {
		reply = resp.AppendArray(reply, len(p.offsets))
		for _, offset := range p.offsets {
			reply = resp.AppendInt(reply, offset)
		}
		return nil
	})
	return reply, err
}

// scanValue gives a page of an expression's value.
func (e *evaluation) scanValue(a *query.Action) ([]byte, error) {
	p, start := &page{Page: a.Page}, int(min(a.Page.From/8, int64(e.length)))
	if err := e.countSmall(min(p.Count, 8*e.length) * offsetCost); err != nil {
		return nil, err
	}
	err := e.compute((e.length-start)*operations(&a.Expr)+p.Count*offsetCost, func() error {
		for at := start; at < e.length && !p.done; at += bitmap.Block {
			end := min(at+bitmap.Block, e.length)
			a.Expr.Evaluate(e.inputs, at, end, func(at int, block []byte) { p.take(block, at, int64(end)*8) })
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if !p.done {
		p.From = 0
	}
	return e.pageReply(p)
}

// scan plans BITSPAN.SCAN, which reads no more of its key than it needs.
func (r *runner) scan(call *client.Call) txn.Plan {
	q, err := query.PlanScan(call.Args)
	if err != nil {
		return txn.Refuse(err)
	}
	plan := r.plan(call, &q.Query, q, func(e *evaluation) (txn.Effect, error) {
		p := &page{Page: q.Page}
		if err := e.countSmall(p.Count * offsetCost); err != nil || e.Explaining() {
			return txn.Effect{}, err
		}
		if err := e.scanKey(e.sources[0], p); err != nil {
			return txn.Effect{}, err
		}
		reply, err := e.pageReply(p)
		return txn.Answer(reply), err
	})
	if q.Page.IDs != nil {
		plan.Consults = [][]byte{q.Page.IDs}
	}
	return plan
}

func (e *evaluation) scanKey(s *source, p *page) error {
	look := e.route
	e.cache.Known(s.node.DB, e.query.Keys, func(int, int) { look = e.survey })
	if err := look(e.sources); err != nil {
		return err
	}
	if s.version != nil {
		for _, copied := range e.cache.Find(cache.Copy, []*cache.Version{s.version}) {
			cacheHits.Inc()
			value := e.pin(copied).Planes[0]
			return e.compute(len(value)+p.Count*offsetCost, func() error {
				p.take(value, 0, 0)
				return nil
			})
		}
		cacheMisses.Inc()
	}
	for width := narrowestWindow; !p.done && len(p.offsets) < p.Count; {
		before := p.From
		if err := e.scanWindow(s, p, width); err != nil {
			return err
		}
		if dense := (p.From-before)/8 < 4*int64(width); dense {
			width = min(4*width, widestWindow)
		} else {
			width = narrowestWindow
		}
	}
	return nil
}

// scanWindow reads one window, and has the node find the next set bit after it.
func (e *evaluation) scanWindow(s *source, p *page, width int) error {
	defer e.Memory.ShrinkTo(e.Memory.Held())
	start, request := int(p.From/8), e.request(s)
	request.Pipeline = []resp.Args{resp.Command(getrange, s.Key, start, start+width-1), resp.Command("BITPOS", s.Key, 1, start+width)}
	reply, err := e.Do(request)
	replies := reply.Elems()
	err = cmp.Or(err, resp.FirstError(replies).Err())
	if err == nil && s.node.Replica && len(replies[0].Bytes()) == 0 {
		err = errMiss
	}
	if err != nil && s.node.Replica {
		e.leaveNode(s, err)
		return nil
	} else if err != nil {
		return err
	}
	window := replies[0].Bytes()
	fetchedBytes.Add(float64(len(window)))
	return e.compute(min(p.Count, 8*len(window))*offsetCost, func() error {
		p.take(window, start, max(replies[1].Int(), 0))
		return nil
	})
}
