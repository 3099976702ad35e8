package session

import (
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// probe is a question of the proxy's own, with a short answer. It has no place in the order of a session's requests.
type probe struct {
	reply []byte
	// done gets nil if the link failed.
	done func(resp.Value)
	lost error
}

func ask(to *link.Link, wire []byte, done func(resp.Value)) {
	to.Send(link.Sending{Waiter: &probe{done: done}}, wire)
}

func (p *probe) Receive(piece []byte, last bool, _ resp.Error) {
	p.reply = append(p.reply, piece...)
	if last {
		p.done(p.reply)
	}
}

func (p *probe) Lost(err error) {
	p.lost = err
	p.done(nil)
}
