package blocking

import (
	"errors"
	"regexp"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// Not every change of a group counts as a change of its key, and entries become claimable with time alone.
	groupPoll = time.Second
	claimPoll = 100 * time.Millisecond
)

var groupID = regexp.MustCompile(`^(>|\d{1,19}(-\d{1,19})?)$`)

// groupName keeps a group's readers apart from the other rivals for a key.
type groupName string

// streams is an XREAD or an XREADGROUP.
type streams struct {
	attempt
	// options is all that comes before the keys.
	options, keys, ids [][]byte
	group              []byte
}

func planStreams(a attempt) (wait, error) {
	args, keys := a.call.Args, a.call.Route.Keys
	first := len(args) - 1
	if len(keys) > 0 {
		first = a.call.Command.Keys(args)[0].Position
	}
	if len(args) != first+2*len(keys) {
		// With at most one word after STREAMS there is no key, so any node gives its own error.
		return wait{first: func() (resp.Value, error) { return a.once(planner.NoSlot, args[:first+1], false) }}, nil
	}
	s := &streams{attempt: a, options: args[:first], keys: keys, ids: slices.Clone(args[first+len(keys):])}
	w := wait{keys: keys}
	for i := 1; i < first-2; i++ {
		switch {
		case resp.Is(args[i], "group"):
			s.group, w.rivals = args[i+1], groupName(args[i+1])
			if i += 2; w.poll == 0 {
				w.poll = groupPoll
			}
		case resp.Is(args[i], "claim"):
			w.poll = claimPoll
		case resp.Is(args[i], "block"):
			milliseconds, _ := resp.ParseInt(args[i+1]) // the first try refuses a bad one
			w.blocks, w.timeout = true, planner.Milliseconds(milliseconds)
		}
	}

	if s.group == nil && w.blocks {
		if err := s.resolveEnds(); err != nil {
			return w, err
		}
		w.last = func() (resp.Value, error) {
			s.waiting = a.call.Gone
			return s.read(upTo(len(keys)), true)
		}
	}
	w.answers = func() bool {
		results := s.look(upTo(len(keys)), func(key []byte) [][]byte { return resp.Command("EXISTS", key) })
		return !slices.ContainsFunc(results, func(result nodes.Result) bool { return result.Err != nil })
	}
	w.first = func() (resp.Value, error) {
		if s.group != nil && a.call.Route.CrossSlot() {
			if err := s.checkGroups(); err != nil {
				return nil, err
			}
		}
		reply, err := s.read(upTo(len(keys)), false)
		for i, id := range s.ids {
			if string(id) == "+" { // there was no last entry, so all that come are new
				s.ids[i] = []byte("0-0")
			}
		}
		return reply, err
	}
	w.again = func(indexes []int) (resp.Value, error) { return s.read(indexes, s.group == nil) }
	return w, nil
}

// look runs a read on each of some streams.
func (s *streams) look(indexes []int, command func(key []byte) [][]byte) []nodes.Result {
	requests := make([]nodes.Request, len(indexes))
	for n, i := range indexes {
		requests[n] = nodes.Request{Target: nodes.Key(s.keys[i]), Login: s.run.Own(), Args: command(s.keys[i])}
	}
	return s.run.Send(requests...)
}

// resolveEnds turns each $ into the ID that it stands for now, which later tries must keep to.
func (s *streams) resolveEnds() error {
	defer s.arrivals.arrive(s.keys)()
	ends := slices.DeleteFunc(upTo(len(s.ids)), func(i int) bool { return string(s.ids[i]) != "$" })
	for n, result := range s.look(ends, func(key []byte) [][]byte { return resp.Command("XREVRANGE", key, "+", "-", "COUNT", 1) }) {
		if result.Err != nil {
			return result.Err
		}
		if refusal := result.Reply.Err(); refusal != nil && !wrongType(result.Reply) {
			return refusal
		}
		s.ids[ends[n]] = []byte("0-0")
		if entries := result.Reply.Elems(); len(entries) > 0 {
			s.ids[ends[n]] = entries[0].Elems()[0].Bytes()
		}
	}
	return nil
}

// checkGroups finds a stream that would fail the command, before any other has delivered.
func (s *streams) checkGroups() error {
	for i, result := range s.look(upTo(len(s.keys)), func(key []byte) [][]byte { return resp.Command("XPENDING", key, s.group, "-", "+", 0) }) {
		if result.Err != nil {
			return result.Err
		}
		if result.Reply.Err() == nil && groupID.Match(s.ids[i]) {
			continue
		}
		// Reading history gets the node's own error, and delivers nothing new if there is none after all.
		id := s.ids[i]
		if string(id) == ">" {
			id = []byte("18446744073709551614")
		}
		reply, err := s.once(slotmap.Slot(s.keys[i]), resp.Command(s.options, s.keys[i], id), false)
		if err == nil {
			err = reply.Err()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// read tries some streams, or all if they share a slot.
func (s *streams) read(indexes []int, anyType bool) (resp.Value, error) {
	if !s.call.Route.CrossSlot() {
		reply, err := s.once(s.call.Route.Slot, resp.Command(s.options, s.keys, s.ids), true)
		if !errors.Is(err, nodes.ErrKeysApart) && (!anyType || !wrongType(reply)) {
			return reply, err
		}
	}
	requests := make([]nodes.Request, len(indexes))
	for n, i := range indexes {
		requests[n] = s.request(slotmap.Slot(s.keys[i]), resp.Command(s.options, s.keys[i], s.ids[i]))
	}
	var (
		found   int
		bodies  []byte
		failure error
	)
	for n, result := range s.send(requests...) {
		reply, err := unwrap(result.Reply), result.Err
		if reply.Code() == "OOM" {
			reply, err = s.once(requests[n].Target.Slot, requests[n].Multi[0], false)
		}
		if err == nil && (!anyType || !wrongType(reply)) {
			err = reply.Err()
		}
		if count, body := reply.Body(); count > 0 {
			found, bodies = found+1, append(bodies, body...)
		} else if failure == nil {
			failure = err
		}
	}
	proto := s.call.Login.Proto
	switch {
	case failure != nil && (found == 0 || s.group == nil): // what a group has delivered must reach the client
		return nil, failure
	case found == 0:
		return proto.AppendNullArray(nil), nil
	case proto == resp.RESP3:
		return append(proto.AppendMap(nil, found), bodies...), nil
	}
	return append(resp.AppendHeader(nil, resp.Array, found), bodies...), nil
}
