package session

import (
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

var pingWire = resp.AppendCommand(nil, resp.Command("PING"))

// leastTime is what a command has left when it could not start earlier, and no command before it has timed out.
const leastTime = time.Second

// deadline is that of a command which starts now.
func (s *Session) deadline(arrived time.Time) time.Time {
	deadline := arrived.Add(s.host.Nodes.Timeout())
	if least := s.host.loop.Now.Add(min(leastTime, s.host.Nodes.Timeout())); s.outage == nil && deadline.Before(least) {
		return least
	}
	return deadline
}

// noteOutage takes the error of a command that has run out of time, on the node at addr if that is known.
func (s *Session) noteOutage(addr string, err error) {
	switch silent := nodes.SilentNode(err); {
	case silent != "" && s.outage.Refusal(silent) == nil:
		s.outage = &nodes.Outage{Addr: silent, Silent: true}
		s.pingUntilHeard(s.outage)
	case silent == "" && !s.outage.At(addr) && (addr != "" || s.outage == nil):
		s.outage = &nodes.Outage{Addr: addr}
	}
}

func (s *Session) pingUntilHeard(o *nodes.Outage) {
	// The client's own login belongs to a handler while one runs.
	ask(s.host.engine.Sender.Links.Group(link.Own(resp.RESP2)).To(o.Addr), pingWire, func(reply resp.Value) {
		switch {
		case s.outage != o || s.closed:
		case reply != nil:
			o.Silent = false
		default:
			s.pingUntilHeard(o)
		}
	})
}
