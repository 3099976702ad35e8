package protocol

import (
	"encoding/binary"
	"math"

	"github.com/bitspan/bitspan/proxy/hold/table"
)

// messageVersion starts each message. Proxies of two releases run side by side, so a later one may only add to the end.
const messageVersion = 1

// A message is its sender's whole state, so that any one makes up for all that were lost before it. Only the claims of
// asks that the sender has sent before are left out.
type message struct {
	sender, seq, clock uint64
	// probe asks for an answer, with all the claims that the sender lacks.
	probe bool
	// top is the sender's latest serial. The asks above base have their claims.
	base, top uint64
	// ack is what the sender says to the proxy that decoded the message.
	ack   ack
	asks  []openAsk
	freed []freedKey
}

type askState uint8

const (
	askWaiting askState = iota
	askRunning
	askAbandoned
)

type openAsk struct {
	serial uint64
	state  askState
	// full is nil if the claims were left out.
	full *ask
}

type freedKey struct{ serial, hash uint64 }

// ack is what one proxy has of another's.
type ack struct {
	// echo is the latest message that it has taken.
	echo uint64
	// It knows of the asks up to heard, and agrees to all of them but the deferred, which are in order.
	heard    uint64
	deferred []uint64
}

func (m *Machine) encode(probe bool, base uint64) []byte {
	b := make([]byte, 0, 64+4*len(m.open))
	b = binary.BigEndian.AppendUint64(append(b, messageVersion), m.id)
	b = appendNumbers(b, m.seq, m.Table.Clock(), number(probe), base, m.serial, uint64(len(m.peers)))
	for _, p := range m.peers {
		b = appendNumbers(binary.BigEndian.AppendUint64(b, p.id), p.seq, p.known)
		var last uint64
		for _, a := range p.asks {
			if !a.Granted() {
				b, last = binary.AppendUvarint(b, a.Stamp.Serial-last), a.Stamp.Serial
			}
		}
		b = append(b, 0)
	}

	b = binary.AppendUvarint(b, uint64(len(m.open)))
	var last uint64
	for _, a := range m.open {
		state := askState(number(a.Granted()))
		if a.abandoned {
			state = askAbandoned
		}
		b, last = binary.AppendUvarint(b, (a.Stamp.Serial-last)<<2|uint64(state)), a.Stamp.Serial
		if last > base {
			b = appendClaims(appendNumbers(b, uint64(-a.Stamp.Rank), a.Stamp.Time, uint64(a.Len())), a)
		}
	}

	b = binary.AppendUvarint(b, uint64(len(m.freed)))
	for _, f := range m.freed {
		b = binary.BigEndian.AppendUint64(binary.AppendUvarint(b, f.serial), f.hash)
	}
	return b
}

func appendClaims(b []byte, a *ask) []byte {
	for c := range a.Claims {
		if !c.Mode.Local() {
			b = binary.BigEndian.AppendUint16(append(b, byte(c.Scope)<<4|byte(c.Mode)), c.Slot)
			if c.Scope == table.OneKey {
				b = binary.BigEndian.AppendUint64(b, c.Hash)
			}
		}
	}
	return append(b, 0)
}

// decodeHead reads what is needed to tell whether a message is news.
func decodeHead(d *decoder, msg *message) bool {
	known := d.byte() == messageVersion
	msg.sender, msg.seq = d.fixed(8), d.number()
	return known && !d.bad
}

func (m *Machine) decodeRest(d *decoder, msg *message) bool {
	msg.clock, msg.probe, msg.base, msg.top = d.number(), d.number() != 0, d.number(), d.number()
	msg.ack, msg.asks, msg.freed = ack{}, msg.asks[:0], msg.freed[:0]
	for range d.count() {
		mine, a := d.fixed(8) == m.id, ack{echo: d.number(), heard: d.number()}
		for last, gap := uint64(0), d.number(); gap != 0; gap = d.number() {
			last += gap
			if mine {
				a.deferred = append(a.deferred, last)
			}
		}
		if mine {
			msg.ack = a
		}
	}
	var last uint64
	for range d.count() {
		n := d.number()
		last += n >> 2
		open := openAsk{serial: last, state: askState(n & 3)}
		d.bad = d.bad || n>>2 == 0
		if last > msg.base {
			open.full = m.decodeAsk(d)
			open.full.Stamp.Proxy, open.full.Stamp.Serial = msg.sender, last
		}
		msg.asks = append(msg.asks, open)
	}
	for range d.count() {
		msg.freed = append(msg.freed, freedKey{d.number(), d.fixed(8)})
	}
	return !d.bad && msg.clock < math.MaxInt64
}

func (m *Machine) decodeAsk(d *decoder) *ask {
	a := &ask{}
	a.Stamp.Rank, a.Stamp.Time = -table.Rank(d.number()), d.number()
	a.Reserve(int(min(d.number(), uint64(len(d.b)))))
	for kind := d.byte(); kind != 0; kind = d.byte() {
		c := table.Claim{Scope: table.Scope(kind >> 4), Mode: table.Mode(kind & 15), Slot: uint16(d.fixed(2))}
		if c.Scope == table.OneKey {
			c.Hash = d.fixed(8)
		}
		d.bad = d.bad || c.Scope > table.Keyspace || c.Mode.Local() || c.Mode > table.Recover || int(c.Slot) >= len(m.lanes)
		a.Add(c)
	}
	return a
}

func number(b bool) uint64 {
	if b {
		return 1
	}
	return 0
}

func appendNumbers(b []byte, numbers ...uint64) []byte {
	for _, n := range numbers {
		b = binary.AppendUvarint(b, n)
	}
	return b
}

// decoder reads a message or a record. Once it is bad, it gives zeros.
type decoder struct {
	b   []byte
	bad bool
}

func (d *decoder) take(n int) []byte {
	d.bad = d.bad || n > len(d.b)
	if d.bad {
		return nil
	}
	taken := d.b[:n:n]
	d.b = d.b[n:]
	return taken
}

func (d *decoder) byte() byte { return byte(d.fixed(1)) }

func (d *decoder) fixed(size int) (n uint64) {
	for _, b := range d.take(size) {
		n = n<<8 | uint64(b)
	}
	return n
}

func (d *decoder) number() uint64 {
	n, size := binary.Uvarint(d.b)
	d.bad = d.bad || size <= 0
	if d.bad {
		return 0
	}
	d.b = d.b[size:]
	return n
}

// count reads the length of something whose elements take a byte or more.
func (d *decoder) count() int {
	n := d.number()
	d.bad = d.bad || n > uint64(len(d.b))
	if d.bad {
		return 0
	}
	return int(n)
}

func (d *decoder) bytes() []byte { return d.take(d.count()) }
