package session

import (
	"context"
	"errors"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/cluster"
	"github.com/bitspan/bitspan/slotmap"
)

var (
	pingWire       = resp.AppendCommand(nil, resp.Command("PING"))
	errStillSilent = errors.New("it has not answered since an earlier command timed out")
)

// silence is a node that has kept one of the session's commands waiting for the whole timeout. Until it answers a PING,
// the commands that the client sent along with that one fail at once if they need it. Handlers run one after another,
// and each would otherwise wait out the timeout afresh.
type silence struct{ addr string }

// noteSilence takes the error of a command that has run out of time.
func (s *Session) noteSilence(err error) {
	if addr := cluster.SilentNode(err); addr != "" && (s.silence == nil || s.silence.addr != addr) {
		s.silence = &silence{addr}
		s.pingUntilHeard(s.silence)
	}
}

func (s *Session) pingUntilHeard(node *silence) {
	// The client's own login belongs to a handler while one runs.
	ask(s.host.links.Group(cluster.Own(resp.RESP2)).To(node.addr), pingWire, func(reply resp.Value) {
		switch {
		case s.silence != node || s.closed:
		case reply != nil:
			s.silence = nil
		default:
			s.pingUntilHeard(node)
		}
	})
}

func (n *silence) is(addr string) bool { return n != nil && n.addr == addr }

func (n *silence) refusal(slot int) error {
	return cluster.Unserved(slot, &cluster.LinkError{Addr: n.addr, Err: errStillSilent})
}

// failIfSilent takes the work out of a task that needs the silent node. A task that changes the client's state still runs.
func (s *Session) failIfSilent(t *task) {
	if s.silence == nil || t.call == nil || s.client.Watch != nil {
		return
	}
	view := s.host.Nodes.Map()
	silent := slices.IndexFunc(view.Shards(), func(shard slotmap.Shard) bool { return s.silence.is(shard.Primary.Addr) })
	needsIt := func(call *client.Call) bool {
		return call.Command.Class == planner.ClassKeyspace || call.Route.Kind != planner.Local &&
			slices.ContainsFunc(call.Route.Keys, func(key []byte) bool { return view.Owner(slotmap.Slot(key)) == silent })
	}
	if silent >= 0 && (needsIt(t.call) || slices.ContainsFunc(t.call.Queued, needsIt)) {
		refusal := s.silence.refusal(planner.NoSlot)
		t.run = func(context.Context) ([]byte, error) { return nil, refusal }
	}
}
