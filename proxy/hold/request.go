package hold

import (
	"bytes"
	_ "embed"
	"math"
	"slices"
	"strconv"
	"sync"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/hold/protocol"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

var (
	//go:embed forced.lua
	forcedScript string
	//go:embed scan.lua
	scanScript string

	// okReplies spares each slot of an MSET its own.
	okReplies = []resp.Value{resp.Value("+OK\r\n")}
	multiWire = resp.AppendCommand(nil, resp.Command("MULTI"))
	execWire  = resp.AppendCommand(nil, resp.Command("EXEC"))
)

// pendingKeys has each slot's pending key.
var pendingKeys = sync.OnceValue(func() *[slotmap.Slots]string {
	var keys [slotmap.Slots]string
	for slot := range keys {
		keys[slot] = scratch.Pending(slot)
	}
	return &keys
})

// maxKept bounds the buffers that an encoder keeps between requests.
const maxKept = 64 << 10

// encoder turns the machine's requests into commands.
type encoder struct {
	wire, record []byte
	// commands counts those in wire.
	commands int
}

// begin starts a command on a pending key, which has so many further words.
func (e *encoder) begin(name string, slot, words int) {
	e.commands++
	e.wire = resp.AppendBulkString(resp.AppendBulkString(resp.AppendArray(e.wire, 2+words), name), pendingKeys()[slot])
}

func (e *encoder) command(words ...any) {
	e.commands++
	e.wire = resp.AppendCommand(e.wire, resp.Command(words...))
}

// fields writes one command with a field for each part that name gives one for, and with its record if that is not nil.
func (e *encoder) fields(command string, r *protocol.Request, name func(*protocol.Part) string, record func(*protocol.Part, []byte) []byte) {
	words := 0
	for _, p := range r.Parts {
		if name(p) != "" {
			words++
		}
	}
	if words == 0 {
		return
	} else if record != nil {
		words *= 2
	}
	e.begin(command, r.Slot, words)
	for _, p := range r.Parts {
		if field := name(p); field != "" {
			e.wire = resp.AppendBulkString(e.wire, field)
			if record != nil {
				e.record = record(p, e.record[:0])
				e.wire = resp.AppendBulk(e.wire, e.record)
			}
		}
	}
}

// inDatabase has write's commands run in a database, where the pending keys are in database 0.
func (e *encoder) inDatabase(db int, write func()) {
	if db != 0 {
		e.command("SELECT", db)
		defer e.command("SELECT", 0)
	}
	write()
}

// temporary writes a command for each temporary key of the parts.
func (e *encoder) temporary(r *protocol.Request, write func(Temporary)) {
	for _, p := range r.Parts {
		for _, key := range p.Temporary {
			e.inDatabase(p.Txn().DB, func() { write(key) })
		}
	}
}

// body writes a request's commands. An Apply's own come first, after a SELECT if they need one.
func (e *encoder) body(r *protocol.Request) {
	switch r.Op {
	case protocol.Prepare:
		e.temporary(r, func(key Temporary) { e.command("SET", key.Name, key.Value) })
		e.fields("HSET", r, (*protocol.Part).Name, (*protocol.Part).AppendRecord)
		if e.commands == 0 {
			e.begin("EXISTS", r.Slot, 0)
		}
	case protocol.Apply:
		e.inDatabase(r.Parts[0].Txn().DB, func() {
			for _, p := range r.Parts {
				e.wire, e.commands = append(e.wire, p.Wire...), e.commands+p.Commands
			}
		})
		e.fields("HSET", r, (*protocol.Part).Marked, (*protocol.Part).AppendMark)
		e.fields("HDEL", r, (*protocol.Part).Replaces, nil)
	case protocol.Remove:
		e.temporary(r, func(key Temporary) { e.command("UNLINK", key.Name) })
		e.fields("HDEL", r, (*protocol.Part).Name, nil)
	case protocol.Probe:
		e.command("HDEL", pendingKeys()[r.Slot], "")
	case protocol.Read:
		e.begin("HGETALL", r.Slot, 0)
	case protocol.Scan:
		e.commands++
		e.wire = resp.AppendArray(e.wire, 3+len(r.Slots))
		for _, word := range []string{"EVAL_RO", scanScript, "0"} {
			e.wire = resp.AppendBulkString(e.wire, word)
		}
		for _, slot := range r.Slots {
			e.wire = resp.AppendBulkString(e.wire, pendingKeys()[slot])
		}
	}
}

// force makes a call of forcedScript of the commands.
func force(wire []byte, commands, slot int, proto resp.Proto) []byte {
	args := resp.Command("EVAL", forcedScript, 2, pendingKeys()[slot], scratch.Shared(slot, "absent"), int(proto))
	decoded, _ := split(wire, commands)
	for _, words := range decoded {
		args = append(append(args, strconv.AppendInt(nil, int64(len(words)), 10)), words...)
	}
	return resp.AppendCommand(nil, args)
}

// exchange is a request in flight.
type exchange struct {
	s     *session
	r     *protocol.Request
	proto resp.Proto
	// bare says that it is one command, with no MULTI.
	bare  bool
	reply []byte
}

func (d *driver) send(s *session, r *protocol.Request) {
	x, _ := r.Owner.(*exchange)
	if x == nil {
		x = new(exchange)
		r.Owner = x
	}
	*x = exchange{s: s, r: r, proto: s.proto}
	if r.Op == protocol.Apply {
		x.proto = r.Parts[0].Txn().Proto
		if x.proto != s.proto {
			s.proto = x.proto
			s.commit.SendCommand(link.Sending{Waiter: s}, resp.Command("HELLO", int(s.proto)))
		}
	}
	wire, how := d.encode(x)
	s.commit.Send(how, wire)
}

// encode gives the bytes of an exchange, and how to send them.
func (e *encoder) encode(x *exchange) ([]byte, link.Sending) {
	r := x.r
	e.wire, e.commands = append(e.wire[:0], multiWire...), 0
	e.body(r)
	how, wire := link.Sending{Waiter: x, Asking: r.Asking, Copy: true}, e.wire[len(multiWire):]
	x.bare = e.commands == 1 && (r.Op != protocol.Apply || r.Parts[0].Repeats())
	switch {
	case r.Forced:
		wire = force(wire, e.commands, r.Slot, x.proto)
	case !x.bare:
		e.wire = append(e.wire, execWire...)
		wire, how.Skip = e.wire, 1+e.commands
	}
	if cap(e.wire) > maxKept {
		*e, how.Copy = encoder{}, false
	}
	return wire, how
}

// Receive takes a piece of the reply.
func (x *exchange) Receive(piece []byte, last bool, early resp.Error) {
	reply := resp.Value(piece)
	switch {
	case !last || x.reply != nil:
		x.reply = append(x.reply, piece...)
		reply = x.reply
	case x.r.Op == protocol.Apply && string(piece) == string(okReplies[0]):
		reply = okReplies[0]
	case x.r.Op == protocol.Apply || x.r.Op == protocol.Read:
		reply = bytes.Clone(piece)
	}
	if last {
		x.reply = nil
		x.answer(x.decode(reply, early))
	}
}

// Lost comes after the session's end.
func (x *exchange) Lost(error) { x.answer(protocol.Answer{Result: protocol.Broken}) }

func (x *exchange) answer(a protocol.Answer) {
	m := x.s.d.gate.lock()
	m.machine.Answered(x.r, a)
	m.unlock()
}

func (x *exchange) decode(reply resp.Value, early resp.Error) (a protocol.Answer) {
	r := x.r
	if reply.Err() != nil {
		return x.refusal(nodes.WithoutExecAbort(nodes.FirstError(early, resp.Error(reply.Bytes()))))
	}
	switch {
	case r.Forced:
		for _, wrapped := range reply.Elems() {
			one := resp.Value(x.proto.AppendNull(nil))
			if elems := wrapped.Elems(); len(elems) > 0 {
				one = elems[0]
			}
			a.Replies = append(a.Replies, one)
		}
	case !x.bare:
		a.Replies = reply.Elems()
	case r.Op == protocol.Apply && string(reply) == string(okReplies[0]):
		a.Replies = okReplies
	case r.Op == protocol.Apply:
		a.Replies = []resp.Value{reply}
	case r.Op == protocol.Read:
		for elems := reply.Elems(); len(elems) >= 2; elems = elems[2:] {
			a.Records = append(a.Records, protocol.Field{Name: elems[0].Text(), Value: elems[1].Bytes()})
		}
		if table := x.s.d.config.Table(); table != nil {
			a.Records = slices.DeleteFunc(a.Records, func(f protocol.Field) bool { return forged(f, table) })
		} else if r.Recovers() {
			a.Result = protocol.Later
		}
	case r.Op == protocol.Scan:
		for _, place := range reply.Elems() {
			a.Slots = append(a.Slots, r.Slots[place.Int()])
		}
	}
	if r.Op != protocol.Apply {
		if failure := resp.FirstError(a.Replies); failure != nil {
			return x.refusal(resp.Error(failure.Bytes()))
		}
	} else if r.Parts[0].Txn().DB != 0 {
		a.Replies = a.Replies[1:]
	}
	return a
}

// forged reports whether a record has a command without keys, which no transaction stores. A client's script can write a
// pending key, and must not have recovery run ACL or CONFIG for it as the proxy's own user.
func forged(f protocol.Field, table *planner.Table) bool {
	for _, p := range f.Parts(slotmap.Slots) {
		commands, whole := split(p.Wire, p.Commands)
		if !whole || slices.ContainsFunc(commands, func(args resp.Args) bool {
			command, refusal := table.Lookup(args)
			return refusal == "" && len(command.Route(args, nil).Keys) == 0
		}) {
			return true
		}
	}
	return false
}

// split decodes commands, and reports whether they are just so many, and encoded as a proxy does it.
func split(wire []byte, count int) (commands []resp.Args, whole bool) {
	var framer resp.Framer
	defer framer.Release()
	for len(wire) > 0 && resp.Kind(wire[0]) == resp.Array {
		request, size, err := framer.Next(wire, resp.Limits{Bulk: math.MaxInt32, Request: math.MaxInt64})
		if err != nil || size == 0 || len(request.Args) == 0 {
			return nil, false
		}
		commands, wire = append(commands, slices.Clone(request.Args)), wire[size:]
	}
	return commands, len(wire) == 0 && len(commands) == count
}

func (x *exchange) refusal(reply resp.Error) protocol.Answer {
	cluster, op := x.s.d.config.Cluster, x.r.Op
	redirect := nodes.ParseRedirect(reply, x.s.addr)
	if redirect.Kind != nodes.NoRedirect {
		cluster.Follow(nodes.Verdict{Action: nodes.Resend, Redirect: redirect}, false)
	}
	switch code := reply.Code(); {
	case redirect.Kind == nodes.Moved:
		return protocol.Answer{Result: protocol.Moved}
	case redirect.Kind == nodes.Ask:
		return protocol.Answer{Result: protocol.Ask, Target: redirect.Addr}
	case redirect.Kind == nodes.Later, code == "BUSY", code == "READONLY":
		return protocol.Answer{Result: protocol.Later}
	case code == "OOM":
		return protocol.Answer{Result: protocol.Full, Err: reply}
	// Someone has put another type under the pending key's name, so it has no records.
	case code == "WRONGTYPE" && (op == protocol.Read || op == protocol.Remove):
		return protocol.Answer{}
	default:
		return protocol.Answer{Result: protocol.Refused, Err: reply}
	}
}
