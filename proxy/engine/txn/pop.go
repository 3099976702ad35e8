package txn

import (
	"slices"
	"strconv"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/slotmap"
)

// PopForm is the syntax of a pop over many keys. Each is sent as an LMPOP or a ZMPOP, which never blocks a node's link.
type PopForm struct {
	// Type is that of its keys.
	Type    string
	command []byte
	ends    [2]string
	// end is nil if the command names it.
	end resp.Args
}

func (f PopForm) at(end int) PopForm {
	f.end = resp.Command(f.ends[end])
	return f
}

var (
	listPop = PopForm{Type: "list", command: []byte("LMPOP"), ends: [2]string{"left", "right"}}
	zsetPop = PopForm{Type: "zset", command: []byte("ZMPOP"), ends: [2]string{"min", "max"}}

	// BlockingPops has the forms of the pops that wait, by command.
	BlockingPops = map[string]PopForm{
		"blpop": listPop.at(0), "brpop": listPop.at(1), "blmpop": listPop,
		"bzpopmin": zsetPop.at(0), "bzpopmax": zsetPop.at(1), "bzmpop": zsetPop,
	}
)

func (f PopForm) isEnd(arg []byte) bool { return resp.Is(arg, f.ends[0]) || resp.Is(arg, f.ends[1]) }

// Pop is a pop over many keys.
type Pop struct {
	// Timeout is 0 for ever.
	Timeout time.Duration
	form    PopForm
	options resp.Args
}

// Parse reads a pop. Its error is Redis's.
func (f PopForm) Parse(call *client.Call) (p Pop, err error) {
	p = Pop{form: f, options: f.end}
	args, keys := call.Args[1:], len(call.Route.Keys)
	if f.end != nil {
		p.Timeout, err = planner.Seconds(args[len(args)-1])
		return p, err
	}
	if call.Command.Blocking {
		args = args[1:]
	}
	switch count, _ := resp.ParseInt(args[0]); {
	case count <= 0:
		return p, resp.Error("ERR numkeys should be greater than 0")
	case count != int64(keys) || 1+keys >= len(args):
		return p, client.ErrSyntax
	}
	p.options = args[1+keys:]
	counted := len(p.options) >= 3 && resp.Is(p.options[1], "count")
	if !f.isEnd(p.options[0]) || len(p.options) > 1 && !counted {
		return p, client.ErrSyntax
	}
	if counted {
		if count, _ := resp.ParseInt(p.options[2]); count <= 0 {
			return p, resp.Error("ERR count should be greater than 0")
		} else if len(p.options) > 3 {
			return p, client.ErrSyntax
		}
	}
	if call.Command.Blocking {
		p.Timeout, err = planner.Seconds(call.Args[1])
	}
	return p, err
}

// From is the command that pops from the first of some keys, which share a slot.
func (p Pop) From(keys ...[]byte) resp.Args {
	return slices.Concat(resp.Args{p.form.command, strconv.AppendInt(nil, int64(len(keys)), 10)}, keys, p.options)
}

// Reply turns the reply to From into the pop's own. It does so in place, since an element may be huge.
func (p Pop) Reply(reply resp.Value) resp.Value {
	elems := reply.Elems()
	if p.form.end == nil || len(elems) != 2 {
		return reply
	}
	// [key, [element]] becomes [key, element], and [key, [[member, score]]] becomes [key, member, score].
	count, rest := elems[1].Body()
	if resp.Value(rest).Kind() == resp.Array {
		count, rest = resp.Value(rest).Body()
	}
	head := append(resp.AppendArray(nil, 1+count), elems[0]...)
	reply = reply[len(reply)-len(rest)-len(head):]
	copy(reply, head)
	return reply
}

func (p Pop) effect(keys ...[]byte) Effect {
	effect := Last(slotmap.Slot(keys[0]), true, p.From(keys...))
	effect.Reply = func(replies [][]resp.Value) []byte { return p.Reply(lastReply(replies)) }
	return effect
}

// plan is that of a pop that does not wait, and takes from the first key that has something at one instant.
func (f PopForm) plan(call *client.Call) Plan {
	p, err := f.Parse(call)
	keys := call.Route.Keys
	switch {
	case err != nil:
		return Refuse(err)
	case !call.Route.CrossSlot():
		return Known(p.effect(keys...))
	}
	return Plan{Reads: keys, WritesOne: true, Prepare: func(a *Attempt) (Effect, error) {
		commands := make([]resp.Args, len(keys))
		for i, key := range keys {
			commands[i] = resp.Args{existsWord, key}
		}
		replies, err := a.Read(commands...)
		// If none exists, the first gives the null.
		key := keys[max(slices.IndexFunc(replies, func(reply resp.Value) bool { return reply.Int() > 0 }), 0)]
		return p.effect(key), err
	}}
}

// ParseMove checks an LMOVE, an RPOPLPUSH or their blocking forms, and gives the timeout. Its error is Redis's.
func ParseMove(call *client.Call) (time.Duration, error) {
	switch args := call.Args; {
	case len(args) > 4 && (!listPop.isEnd(args[3]) || !listPop.isEnd(args[4])):
		return 0, client.ErrSyntax
	case call.Command.Blocking:
		return planner.Seconds(args[len(args)-1])
	}
	return 0, nil
}
