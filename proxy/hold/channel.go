package hold

import (
	"slices"
	"sync"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/hold/protocol"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

// Proxies talk on shard channels in fixed slots, so they agree on the channels even while they disagree on the owners.
// Every proxy listens to all of them, and a message needs only one.
const (
	channelCount = 32
	channelGap   = slotmap.Slots / channelCount
)

var channels = sync.OnceValue(func() (names []string) {
	for i := range channelCount {
		names = append(names, scratch.Channel(i*channelGap))
	}
	return names
})

// subscribe has each session listen to the channels of its node, and to no others.
func (d *driver) subscribe() {
	wanted := map[string]uint32{}
	var routes []string
	for i := range channelCount {
		addr := d.Owner(i * channelGap)
		if s := d.sessions[addr]; s != nil && s.connected && wanted[addr] == 0 {
			routes = append(routes, addr)
		}
		wanted[addr] |= 1 << i
	}
	for addr, s := range d.sessions {
		if s.connected && !s.subscribing && s.channels != wanted[addr] {
			s.subscribe(wanted[addr])
		}
	}
	d.event(func(m *protocol.Machine) { m.SetRoutes(routes) })
}

func (s *session) subscribe(wanted uint32) {
	var commands []resp.Args
	for i, channel := range channels() {
		switch has, wants := s.channels>>i&1 != 0, wanted>>i&1 != 0; {
		case wants && !has:
			commands = append(commands, resp.Command("SSUBSCRIBE", channel))
		case has && !wants:
			commands = append(commands, resp.Command("SUNSUBSCRIBE", channel))
		}
	}
	had := s.channels
	s.channels, s.subscribing = wanted, true
	s.do(commands, func(refusals []resp.Value) {
		s.subscribing = false
		if len(refusals) > 0 {
			s.channels &= had
			s.d.config.Cluster.Suspect()
		}
	})
}

// push takes what the node sends unasked.
func (s *session) push(message resp.Value) {
	d, elems := s.d, message.Elems()
	if len(elems) != 3 {
		return
	}
	switch string(elems[0].Bytes()) {
	case "smessage":
		d.event(func(m *protocol.Machine) { m.Receive(s.addr, elems[2].Bytes()) })
	case "sunsubscribe": // also when the slot has moved
		if i := slices.Index(channels(), elems[1].Text()); i >= 0 {
			s.channels &^= 1 << i
			d.config.Cluster.Suspect()
		}
	}
}

// Publish sends a message on a link of its own, which neither a large transaction nor a pause of writes may hold up
// together with the control link.
func (d *driver) Publish(addr string, message []byte) {
	login := link.Own(resp.RESP2)
	login.Keyless = true
	to := d.pool.Group(login).To(addr)
	for i, channel := range channels() {
		if d.Owner(i*channelGap) == addr && !to.Suspect() {
			to.SendCommand(link.Sending{Waiter: published{d.config.Cluster}}, resp.Args{spublish, []byte(channel), message})
			return
		}
	}
}

var spublish = []byte("SPUBLISH")

// published takes the reply to SPUBLISH. The machine makes up for a message that is lost.
type published struct{ cluster *nodes.Cluster }

func (p published) Receive(reply []byte, _ bool, _ resp.Error) {
	if resp.Value(reply).Kind() == resp.SimpleError {
		p.cluster.Suspect()
	}
}

func (published) Lost(error) {}
