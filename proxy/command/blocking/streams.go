package blocking

import (
	"errors"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
)

const (
	// Not every change of a group counts as a change of its key, and entries become claimable with time alone.
	groupPoll = time.Second
	claimPoll = 100 * time.Millisecond
)

var streamStart = []byte("0-0")

// streams is an XREAD or an XREADGROUP with BLOCK.
type streams struct {
	*wait
	txn.Streams
}

func planStreams(w *wait) (tries, error) {
	s := &streams{w, txn.ParseStreams(w.call)}
	if !s.Blocks {
		return nil, nil
	}
	w.timeout, w.rivals.kind, w.rivals.group = s.Timeout, "stream", string(s.Group)
	switch {
	case s.Group == nil:
		w.rivals.alone = w.arrival
		w.last = func() (resp.Value, error) { return s.read(s.allKeys(), true) }
		return s, s.resolveEnds()
	case s.Claims:
		w.rivals.alone, w.poll = w.arrival, claimPoll
	default:
		w.poll = groupPoll
	}
	return s, nil
}

// resolveEnds turns each $ into the ID that it stands for now, which later tries must keep to. This proxy's later pushes
// wait until then.
func (s *streams) resolveEnds() error {
	var requests []nodes.Request
	for i, id := range s.IDs {
		if string(id) != "$" {
			continue
		}
		lookup := s.enter(s.keys[i:i+1], lookups, s.arrival)
		defer s.exit(lookup)
		s.IDs[i] = streamStart
		requests = append(requests, nodes.Request{
			Target: nodes.Key(s.keys[i]), Login: s.run.Own(), Args: resp.Command("XREVRANGE", s.keys[i], "+", "-", "COUNT", 1),
			Visit: func(reply resp.Value) {
				if entries := reply.Elems(); len(entries) > 0 {
					s.IDs[i] = slices.Clone(entries[0].Elems()[0].Bytes())
				}
				s.exit(lookup) // another stream's node may be down
			},
		})
	}
	for _, result := range s.run.Send(requests...) {
		if err := result.Failure(); err != nil && !wrongType(result.Reply) {
			return err
		}
	}
	return nil
}

// tryNew reads all streams whatever their rivals do, since only the nodes can judge the command's IDs.
func (s *streams) tryNew([]int) (resp.Value, error) {
	if s.Group != nil && s.call.Route.CrossSlot() {
		if err := s.holdKeys(); err != nil {
			return nil, err
		}
		if refusal, err := s.CheckGroups(s.run); refusal != nil || err != nil {
			return refusal, err
		}
	}
	reply, err := s.read(s.allKeys(), false)
	for i, id := range s.IDs {
		if string(id) == "+" { // there was no last entry, so all that come are new
			s.IDs[i] = streamStart
		}
	}
	return reply, err
}

func (s *streams) tryAgain() (resp.Value, error) {
	if err := s.holdKeys(); err != nil {
		return nil, err
	}
	// A transaction may have added to other streams too, whose invalidations have yet to come.
	due := s.where(func(i int) bool { return s.turn[i].due })
	others := s.where(func(i int) bool { return !s.turn[i].due && s.turn[i].first && !s.turn[i].unreachable })
	indexes := slices.Clone(due)
	for n, kind := range s.types(others) {
		if kind == s.rivals.kind {
			indexes = append(indexes, others[n])
		}
	}
	slices.Sort(indexes)
	reply, err := s.read(indexes, s.Group == nil)
	if err == nil && !found(reply) {
		for _, i := range due {
			s.foundEmpty(i)
		}
	}
	return reply, err
}

// read tries some streams. anyType takes a key of another type for an empty stream.
func (s *streams) read(indexes []int, anyType bool) (resp.Value, error) {
	if len(indexes) == len(s.keys) && !s.call.Route.CrossSlot() {
		result := s.send(s.request(slices.Concat(s.Options, s.keys, s.IDs), s.keys...))[0]
		if !errors.Is(result.Err, nodes.ErrKeysApart) && (!anyType || !wrongType(result.Reply)) {
			return result.Reply, result.Err
		}
	}
	requests := make([]nodes.Request, len(indexes))
	for n, i := range indexes {
		requests[n] = s.request(s.One(i), s.keys[i])
	}
	var (
		replies [][]resp.Value
		failure error
	)
	for _, result := range s.send(requests...) {
		switch err := result.Failure(); {
		case err == nil && found(result.Reply):
			replies = append(replies, []resp.Value{result.Reply})
		case failure == nil && (!anyType || !wrongType(result.Reply)):
			failure = err
		}
	}
	if replies == nil || failure != nil && s.Group == nil { // what a group has delivered must reach the client
		return nil, failure
	}
	return txn.MergeStreams(replies), nil
}
