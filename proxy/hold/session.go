package hold

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/hold/protocol"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const (
	// namePrefix starts a link's name. The proxy's ID follows, and for a session's links a colon and its number.
	namePrefix = "bitspan:"
	// keepAliveEvery keeps a session within a node's timeout for idle clients.
	keepAliveEvery = 5 * time.Second
	// admitPatience is how long a new link waits for its node to be joined. Its sender then dials again.
	admitPatience = 1500 * time.Millisecond
)

var (
	errNotJoined = errors.New("the proxy has yet to agree with the other proxies on it")
	errRejoined  = errors.New("the proxy has lost its place on it")
	ping         = resp.AppendCommand(nil, resp.Command("PING"))
)

// session is the proxy's place on one node: two named links, which end together. While they last, the proxy has not been
// cut off there. It belongs to the driver's loop.
type session struct {
	d    *driver
	addr string
	// control takes messages, and lists and kills links. It never writes, so a pause of writes does not stop it.
	control *link.Link
	// commit takes the machine's requests. proto is the protocol that it is in.
	commit *link.Link
	proto  resp.Proto
	// connected needs the manager's lock to change.
	connected, pinged, listening, lost bool

	// channels has a bit for each channel that control has been asked to subscribe to. subscribing says that it is at it.
	channels    uint32
	subscribing bool
	keptAlive   time.Time
	// listeners is the number of proxies on its first channel, when it was last kept alive.
	listeners int64
}

// Name is the name of the links that carry clients' commands.
func (d *driver) Name() string { return namePrefix + strconv.FormatUint(d.id, 36) }

// Dial opens a session.
func (d *driver) Dial(addr string, number uint64) {
	s := &session{d: d, addr: addr, proto: resp.RESP2, keptAlive: d.gate.loop.Now}
	d.sessions[addr] = s
	login := link.Own(resp.RESP2)
	login.Keyless, login.Name = true, d.Name()+":"+strconv.FormatUint(number, 36)
	d.effects = append(d.effects, func() {
		s.commit = d.pool.Group(login).To(addr)
		s.commit.Send(link.Sending{Waiter: s}, ping)
		login.Proto = resp.RESP3
		s.control = d.pool.Group(login).To(addr)
		s.control.Listen(s.push)
		s.do(nil, func([]resp.Value) {
			s.listening = true
			s.connect()
		})
	})
}

// Receive takes the answer to a PING on the commit link.
func (s *session) Receive([]byte, bool, resp.Error) {
	s.pinged = true
	s.connect()
}

// Lost needs to do nothing, since linkEnded has come first.
func (s *session) Lost(error) {}

func (s *session) connect() {
	if s.connected || s.lost || !s.pinged || !s.listening {
		return
	}
	s.d.event(func(m *protocol.Machine) {
		s.connected = true
		m.Connected(s.addr)
	})
	s.d.subscribe()
}

func (d *driver) linkEnded(l *link.Link, _ bool) {
	if s := d.sessions[l.Addr()]; s != nil && (s.commit == l || s.control == l) {
		s.lose()
	}
}

func (s *session) lose() {
	if s.lost {
		return
	}
	s.lost = true
	d := s.d
	d.event(func(m *protocol.Machine) {
		delete(d.sessions, s.addr)
		if s.connected {
			d.lostAt[s.addr] = d.losses.Add(1)
		}
		m.Lost(s.addr)
	})
	s.commit.Failed(errRejoined)
	s.control.Failed(errRejoined)
	d.subscribe()
}

// do sends commands on the control link. then is called unless the session is lost first.
func (s *session) do(commands []resp.Args, then func([]resp.Value)) {
	s.control.Do(commands, func(replies []resp.Value, err error) {
		if err == nil {
			then(replies)
		}
	})
}

// List kills links, and lists those that are left.
func (d *driver) List(addr string, kill []int64) {
	var commands []resp.Args
	for _, id := range kill {
		commands = append(commands, resp.Command("CLIENT", "KILL", "ID", strconv.FormatInt(id, 10)))
	}
	d.sessions[addr].do(append(commands, resp.Command("CLIENT", "LIST")), func(replies []resp.Value) {
		list := replies[len(replies)-1]
		links, addrs := parseLinks(list.Text())
		d.event(func(m *protocol.Machine) {
			m.Listed(addr, links, list.Err() == nil)
			if len(addrs) > 0 {
				d.addrs = addrs
			}
		})
	})
}

// parseLinks finds the proxies' links in the reply to CLIENT LIST, and the host that each proxy has.
func parseLinks(list string) (links []protocol.Link, hosts map[uint64]string) {
	hosts = map[uint64]string{}
	for line := range strings.Lines(list) {
		// The first name is the link's own: a later field may quote anything.
		_, name, _ := strings.Cut(line, " name=")
		name, _, _ = strings.Cut(name, " ")
		name, ours := strings.CutPrefix(name, namePrefix)
		if !ours {
			continue
		}
		proxy, number, _ := strings.Cut(name, ":")
		fields := strings.SplitN(line, " ", 3)
		var l protocol.Link
		l.ID, _ = strconv.ParseInt(strings.TrimPrefix(fields[0], "id="), 10, 64)
		l.Proxy, _ = strconv.ParseUint(proxy, 36, 64)
		l.Session, _ = strconv.ParseUint(number, 36, 64)
		// A client of the node may have any name, but is unlikely to have one with so long a number.
		if l.Proxy >= leastID && l.Proxy < 2*leastID {
			addr := strings.TrimPrefix(fields[1], "addr=")
			links, hosts[l.Proxy] = append(links, l), addr[:max(strings.LastIndexByte(addr, ':'), 0)]
		}
	}
	return links, hosts
}

// Opened lets the links go on that wait for their nodes.
func (d *driver) Opened(string) {
	close(d.opened)
	d.opened = make(chan struct{})
}

// Losses rises whenever a session with the node ends.
func (d *driver) Losses(addr string) uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.lostAt[addr]
}

// Admit waits until a new link, which has been named, may be used. Whoever cuts this proxy off kills links until the node
// lists none. So if the session answers after the naming, the link will be killed with it.
func (d *driver) Admit(ctx context.Context, addr string) error {
	patience := time.After(admitPatience)
	for {
		d.mu.Lock()
		open, s, opened := d.machine.Join(addr), d.sessions[addr], d.opened
		d.mu.Unlock()
		if open {
			return s.confirm(ctx)
		}
		select {
		case <-opened:
		case <-patience:
			return errNotJoined
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// confirm waits until the node has answered on the session. It is for a goroutine that is no event loop.
func (s *session) confirm(ctx context.Context) error {
	answer := make(chan error, 1)
	s.d.gate.loop.Post(func() {
		if s.lost {
			answer <- errRejoined
		} else {
			s.control.Do(nil, func(_ []resp.Value, err error) { answer <- err })
		}
	})
	select {
	case err := <-answer:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// keepAlive also notices proxies that have come or gone while there was nothing to agree on.
func (s *session) keepAlive() {
	now := s.d.gate.loop.Now
	if !s.connected || now.Sub(s.keptAlive) < keepAliveEvery {
		return
	}
	s.keptAlive = now
	if !s.commit.Busy() {
		s.commit.Send(link.Sending{Waiter: s}, ping)
	}
	if s.channels&1 == 0 {
		s.do(nil, func([]resp.Value) {})
		return
	}
	s.do([]resp.Args{resp.Command("PUBSUB", "SHARDNUMSUB", channels()[0])}, func(replies []resp.Value) {
		if elems := replies[0].Elems(); len(elems) == 2 && elems[1].Int() != s.listeners {
			s.listeners = elems[1].Int()
			s.d.event(func(m *protocol.Machine) {
				if int(s.listeners) != len(m.Peers())+1 {
					m.Recheck()
				}
			})
		}
	})
}
