package txn

import (
	"regexp"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// Streams is an XREAD or an XREADGROUP.
type Streams struct {
	// Options is all that comes before the keys, but for a valid BLOCK. So it never blocks a node's link.
	Options resp.Args
	// Keys and IDs are nil if they are not as many as each other, and Options is then a command that gets the node's error.
	Keys, IDs [][]byte
	Group     []byte
	// Claims says that it has CLAIM.
	Claims bool
	Blocks bool
	// Timeout is 0 for ever.
	Timeout time.Duration
}

// ParseStreams reads the command, and leaves its errors to the nodes.
func ParseStreams(call *client.Call) (s Streams) {
	args, keys := call.Args, call.Route.Keys
	s.Options = append(make(resp.Args, 0, len(args)), args[0])
	i := 1
	for ; i < len(args) && !resp.Is(args[i], "streams"); i++ {
		words := 1
		switch more := len(args) - i - 1; {
		case resp.Is(args[i], "group") && more >= 2:
			s.Group, words = args[i+1], 3
		case resp.Is(args[i], "claim"):
			s.Claims = true
		case resp.Is(args[i], "block") && more >= 1:
			if milliseconds, valid := resp.ParseInt(args[i+1]); valid && milliseconds >= 0 {
				s.Blocks, s.Timeout = true, planner.Milliseconds(milliseconds)
				i++
				continue
			}
		}
		s.Options = append(s.Options, args[i:i+words]...)
		i += words - 1
	}
	if len(keys) == 0 || len(args) != i+1+2*len(keys) {
		// With at most one word after STREAMS there is no key. The options are whole, so that the error is the same.
		return Streams{Options: args[:min(i+2, len(args))]}
	}
	s.Options, s.Keys, s.IDs = slices.Clip(append(s.Options, args[i])), keys, slices.Clone(args[i+1+len(keys):])
	return s
}

// One is the command that reads one of the streams.
func (s *Streams) One(i int) resp.Args { return append(s.Options, s.Keys[i], s.IDs[i]) }

var groupID = regexp.MustCompile(`^(>|\d{1,19}(-\d{1,19})?)$`)

// CheckGroups gives the reply of a stream that would fail an XREADGROUP, which must be found before another has delivered.
func (s *Streams) CheckGroups(run *engine.Run) (refusal resp.Value, err error) {
	commands := make([]resp.Args, len(s.Keys))
	for i, key := range s.Keys {
		commands[i] = resp.Command("XPENDING", key, s.Group, "-", "+", 0)
	}
	replies, err := run.Read(commands...)
	for i, reply := range replies {
		if reply.Err() == nil && groupID.Match(s.IDs[i]) {
			continue
		}
		// Reading history gets the node's own error, and delivers nothing new if there is none after all.
		args := s.One(i)
		if string(s.IDs[i]) == ">" {
			args[len(args)-1] = []byte("18446744073709551614")
		}
		if reply, err := run.Do(nodes.Request{Target: nodes.Key(s.Keys[i]), Login: run.Own(), Args: args}); err != nil || reply.Err() != nil {
			return reply, err
		}
	}
	return nil, err
}

// readStreams plans an XREAD or an XREADGROUP that does not wait. Each stream is read on its own.
func readStreams(call *client.Call) Plan {
	s := ParseStreams(call)
	switch {
	case s.Keys == nil:
		return Known(Last(max(call.Route.Slot, 0), false, s.Options))
	case !call.Route.CrossSlot():
		return Known(Last(call.Route.Slot, call.Command.Write, slices.Concat(s.Options, s.Keys, s.IDs)))
	}
	read := Effect{Reply: MergeStreams}
	for i, key := range s.Keys {
		read.Parts = append(read.Parts, hold.Part{Slot: slotmap.Slot(key), Commands: []resp.Args{s.One(i)}, Write: call.Command.Write})
	}
	if !call.Command.Write || s.Group == nil {
		return Known(read)
	}
	return Plan{Reads: s.Keys, Prepare: func(a *Attempt) (Effect, error) {
		if refusal, err := s.CheckGroups(a.Run); refusal != nil || err != nil {
			return Answer(refusal), err
		}
		return read, nil
	}}
}

// MergeStreams joins replies to XREAD, each of which is null, or an array or a map of one stream.
func MergeStreams(replies [][]resp.Value) []byte {
	if failure := resp.FirstError(replies...); failure != nil {
		return failure
	}
	var (
		kind    resp.Kind
		streams [][]byte
	)
	for _, reply := range replies {
		if count, body := reply[0].Body(); count > 0 {
			kind, streams = reply[0].Kind(), append(streams, body)
		}
	}
	if len(streams) == 0 {
		return replies[0][0]
	}
	return slices.Concat(append([][]byte{resp.AppendHeader(nil, kind, len(streams))}, streams...)...)
}
