package bitmap

import (
	"context"
	"errors"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// maxLinks is how many nodes one plan reads from at once.
const maxLinks = 16

var asking = resp.Command("ASKING")

// place is where a read goes. Without an address, it is the slot's primary.
type place struct {
	cache.Node
	asking bool
}

// send buffers a command for the place.
func (p place) send(conn *link.Stream, args ...[]byte) {
	if p.asking {
		conn.Send(asking)
	}
	conn.Send(args)
}

// receive reads the reply to what send sent. A bulk string is left unread, and
// its length is returned. Any other reply is returned whole, with the length 0.
func (p place) receive(conn *link.Stream) (length int, other resp.Value, err error) {
	if p.asking {
		if _, err := conn.Value(nil); err != nil {
			return 0, nil, conn.Fail(err)
		}
	}
	kind, err := conn.Peek()
	if err == nil && kind == resp.Bulk {
		var announced int64
		announced, err = conn.Header()
		length = int(announced)
	} else if err == nil {
		other, err = conn.Value(nil)
	}
	if err != nil {
		return 0, nil, conn.Fail(err)
	}
	return length, other, nil
}

// borrow lends a RESP3 link, on which a missing key is no bulk string.
func (r *runner) borrow(ctx context.Context, at place) (*link.Stream, error) {
	login := link.Own(resp.RESP3)
	login.Replica = at.Replica
	return r.Cluster.Borrow(ctx, at.Addr, login)
}

// errand is a read that follows its slot around the cluster.
type errand struct {
	slot int
	at   place
	done bool
	// setback is why the last try did not settle it.
	setback error
	// refusal is an error reply that settled it, such as WRONGTYPE.
	refusal error
}

// errMiss is a replica's claim that a key is missing, which may be false while its slot moves.
var errMiss = errors.New("a replica lacks the key")

func (e *errand) state() *errand { return e }

// refused takes an error reply, which ends the errand if it is a primary's last word.
func (e *errand) refused(reply resp.Error) {
	if e.at.Replica || nodes.ParseRedirect(reply, e.at.Addr).Kind != nodes.NoRedirect {
		e.setback = reply
		return
	}
	e.done, e.refusal = true, reply
}

// accepts reports whether a value of this length can be believed.
func (e *errand) accepts(length int) bool {
	if e.at.Replica && length == 0 {
		e.setback = errMiss
		return false
	}
	return true
}

// spread has visit take the errands of each place, all places at once, and
// again wherever and whenever it has to, until all are done. It gives up when
// nothing has been done for the timeout, or at an error that is no LinkError.
func spread[T interface{ state() *errand }](ctx context.Context, r *runner, errands []T, visit func(context.Context, place, []T) error) error {
	var mu sync.Mutex
	progress := time.Now()
	for hops := 1; ; hops++ {
		visits, visitCtx := errgroup.WithContext(ctx)
		visits.SetLimit(maxLinks)
		for at, batch := range byPlace(r, errands) {
			visits.Go(func() error {
				err := visit(visitCtx, at, batch)
				advanced := false
				for _, t := range batch {
					e := t.state()
					if advanced = advanced || e.done; !e.done && e.setback == nil {
						e.setback = err
					}
				}
				if advanced {
					mu.Lock()
					defer mu.Unlock()
					progress = time.Now()
				}
				return r.fatal(err, at, batch[0].state().slot)
			})
		}
		if err := visits.Wait(); err != nil {
			return err
		}

		var pending []T
		for _, t := range errands {
			if !t.state().done {
				pending = append(pending, t)
			}
		}
		switch errands = pending; {
		case len(pending) == 0:
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case hops > 1 && time.Since(progress) > r.Cluster.Timeout():
			return nodes.TimedOut(pending[0].state().slot, pending[0].state().setback)
		}
		eager := hops <= nodes.EagerHops
		for _, t := range pending {
			eager = r.redirect(t.state()) && eager
		}
		if !eager {
			if err := nodes.Pause(ctx); err != nil {
				return err
			}
		}
	}
}

func byPlace[T interface{ state() *errand }](r *runner, errands []T) map[place][]T {
	m, batches := r.Cluster.Map(), map[place][]T{}
	for _, t := range errands {
		e := t.state()
		e.done, e.setback = false, nil
		if owner := m.Owner(e.slot); e.at.Addr == "" && owner >= 0 {
			e.at.Addr = m.Shards()[owner].Primary.Addr
		}
		if e.at.Addr == "" {
			e.setback = nodes.ErrNoOwner
			continue
		}
		batches[e.at] = append(batches[e.at], t)
	}
	return batches
}

// fatal returns a visit's error unless another try may help. A primary that has
// been silent for the timeout has used it up.
func (r *runner) fatal(err error, at place, slot int) error {
	broken, ok := errors.AsType[*link.Error](err)
	switch {
	case !ok:
		return err
	case at.Replica:
		r.Router.ReplicaFailed(at.Addr)
	case broken.Sent && errors.Is(err, os.ErrDeadlineExceeded):
		r.Cluster.Suspect()
		return nodes.TimedOut(slot, err)
	}
	return nil
}

// redirect says where an errand goes next, and reports whether it may go at once.
func (r *runner) redirect(e *errand) bool {
	from := e.at
	e.at = place{}
	reply, replied := errors.AsType[resp.Error](e.setback)
	switch {
	case errors.Is(e.setback, errMiss):
		metrics.FallbackMiss.Count()
	case from.Replica:
		metrics.FallbackReplicaError.Count()
	case replied:
		bounce := nodes.ParseRedirect(reply, from.Addr)
		target := r.Cluster.Follow(nodes.Verdict{Action: nodes.Resend, Redirect: bounce}, false)
		e.at = place{cache.Node{Addr: target.Addr}, target.Asking}
		return bounce.Kind != nodes.Later
	default:
		r.Cluster.Suspect()
		return false
	}
	return true
}
