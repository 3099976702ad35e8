package session

import (
	"context"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// consultPatience is how long a question waits for one node. The request behind it may still wait the whole timeout.
const consultPatience = 500 * time.Millisecond

// probe is a question of the proxy's own, with a short answer. It has no place in the order of a session's requests.
type probe struct {
	reply []byte
	// done gets nil if the link failed.
	done func(resp.Value)
	lost error
}

func ask(to *link.Link, wire []byte, done func(resp.Value)) {
	to.Send(&probe{done: done}, wire, 0, false)
}

func (p *probe) Receive(piece []byte, last bool, _ resp.Error) {
	if p.reply = append(p.reply, piece...); last {
		p.done(p.reply)
	}
}

func (p *probe) Lost(err error) {
	p.lost = err
	p.done(nil)
}

// consult calls open, on the loop, once a node has judged a question, which changes nothing and which the garbage
// collector looks after. It asks the slot's owner over a shared link, and any node that answers if that one does not.
func (s *Session) consult(open func(error), login nodes.Login, slot int, question []byte, verdict func(resp.Value) error) {
	host := s.host
	askAny := func() {
		host.helpers.Go(func() {
			err := judgeAnywhere(host.ctx, host.Nodes, login, question, verdict)
			host.loop.Post(func() { open(err) })
		})
	}
	view := host.Nodes.Map()
	shard := view.Owner(max(slot, 0))
	if shard < 0 {
		askAny()
		return
	}
	to := host.links.Group(login).Primary(view, shard)
	if to.Suspect() {
		askAny()
		return
	}
	// Whichever comes first, the reply or the timer, decides who opens the gate.
	impatience := time.AfterFunc(consultPatience, func() {
		host.loop.Post(func() {
			if !s.closed {
				askAny()
			}
		})
	})
	ask(to, question, func(reply resp.Value) {
		if !impatience.Stop() {
			return
		}
		if reply != nil {
			open(verdict(reply))
		} else if !s.closed {
			askAny()
		}
	})
}

func judgeAnywhere(ctx context.Context, cluster *nodes.Cluster, login nodes.Login, question []byte, verdict func(resp.Value) error) error {
	replies, err := cluster.Any(ctx, login, reframe(new(resp.Framer), question).Args)
	if err != nil {
		return err
	}
	return verdict(replies[0])
}
