package session

import (
	"context"
	"errors"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

var (
	pingWire       = resp.AppendCommand(nil, resp.Command("PING"))
	errStillSilent = errors.New("it has not answered since an earlier command timed out")
)

// outage is a node on which one of the session's commands has waited out the timeout. The commands that the client sent
// along with that one get one try each there, or a long pipeline would wait out the timeout once for every window and
// every handler. Its methods may be called on nil.
type outage struct {
	// addr is empty for slots that have no owner.
	addr string
	// silent says that its link was at fault, and that it has not answered a PING since. Until then it gets no try at all.
	silent bool
}

func (o *outage) at(addr string) bool { return o != nil && o.addr == addr }

func (o *outage) silences(addr string) bool { return o.at(addr) && o.silent }

func (o *outage) refusal(slot int) error {
	return nodes.Unserved(slot, &nodes.LinkError{Addr: o.addr, Err: errStillSilent})
}

// expired reports whether a request that has just failed is out of time.
func (s *Session) expired(r *request, cause error) bool {
	if s.host.loop.Now.Sub(r.arrived) < s.host.Nodes.Timeout() && !s.outage.at(r.addr) {
		return false
	}
	if !s.noteSilence(cause) && !s.outage.at(r.addr) {
		s.outage = &outage{addr: r.addr}
	}
	return true
}

// noteSilence takes the error of a command that has run out of time, and reports whether a link was at fault.
func (s *Session) noteSilence(err error) bool {
	addr := nodes.SilentNode(err)
	if addr != "" && !s.outage.silences(addr) {
		s.outage = &outage{addr: addr, silent: true}
		s.pingUntilHeard(s.outage)
	}
	return addr != ""
}

func (s *Session) pingUntilHeard(o *outage) {
	// The client's own login belongs to a handler while one runs.
	ask(s.host.links.Group(nodes.Own(resp.RESP2)).To(o.addr), pingWire, func(reply resp.Value) {
		switch {
		case s.outage != o || s.closed:
		case reply != nil:
			o.silent = false
		default:
			s.pingUntilHeard(o)
		}
	})
}

// failIfSilent takes the work out of a task that needs a silent node. A task that changes the client's state still runs.
func (s *Session) failIfSilent(t *task) {
	if s.outage == nil || t.call == nil || s.client.Watch != nil {
		return
	}
	view := s.host.Nodes.Map()
	silent := slices.IndexFunc(view.Shards(), func(shard slotmap.Shard) bool { return s.outage.silences(shard.Primary.Addr) })
	needsIt := func(call *client.Call) bool {
		return call.Command.Class == planner.ClassKeyspace || call.Route.Kind != planner.Local &&
			slices.ContainsFunc(call.Route.Keys, func(key []byte) bool { return view.Owner(slotmap.Slot(key)) == silent })
	}
	if silent >= 0 && (needsIt(t.call) || slices.ContainsFunc(t.call.Queued, needsIt)) {
		refusal := s.outage.refusal(planner.NoSlot)
		t.run = func(context.Context) ([]byte, error) { return nil, refusal }
	}
}
