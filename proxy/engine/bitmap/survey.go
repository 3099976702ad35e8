package bitmap

import (
	"context"
	"errors"
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/query"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

// surveyBatch bounds the replies that wait in the nodes' memory.
const surveyBatch = 512

var (
	getrange, strlen = []byte("GETRANGE"), []byte("STRLEN")
	// A reply for this range that is not full is the whole value, at one instant.
	firstByte, pastSmall = []byte("0"), []byte(strconv.Itoa(cache.Small))

	fetchedBytes = metrics.PlanBytes.WithLabelValues("fetched")

	// errMiss is a replica's claim that a key is missing, which may be false while its slot moves.
	errMiss = errors.New("a replica lacks the key")
)

// sink takes in whole values. bitmap.Accumulator says how.
type sink interface {
	Begin(length int) bool
	WritePlane(plane, at int, part []byte)
}

// feed is a sink that gets a value, perhaps several times.
type feed struct {
	to    sink
	times int
}

func (f feed) write(plane, at int, part []byte) {
	for range f.times {
		f.to.WritePlane(plane, at, part)
	}
}

// state is how far the survey has got with a source.
type state uint8

const (
	unknown state = iota
	// unmeasured is a source that is large, or was when last seen.
	unmeasured
	measured
	// inline is a source whose value the survey has given to its feeds.
	inline
)

// source is a planned source, and what the survey finds out about it.
type source struct {
	*query.Source
	feeds []feed

	state state
	size  int
	// node is tried first, and once. Without an address it is the slot's primary.
	node cache.Node
	// bySlot says that such a try has failed, so that the source is now asked for wherever its slot is.
	bySlot bool
	// version, if not nil, is that of the key on the node.
	version *cache.Version
	steady  bool
	// transfer, if not nil, is how the value comes.
	transfer *transfer

	args  [4][]byte
	visit func(resp.Value)
}

func (s *source) reset(planned *query.Source, db int) {
	*s = source{Source: planned, feeds: emptied(s.feeds), node: cache.Node{DB: db}, visit: s.visit}
	if s.visit == nil {
		s.visit = s.receive
	}
}

func (s *source) isLarge() bool { return s.state == measured }

// receive takes the reply to the survey's GETRANGE or STRLEN.
func (s *source) receive(reply resp.Value) {
	if s.state == unmeasured {
		s.measure(int(reply.Int()))
		return
	}
	start := reply.Bytes()
	s.size = len(start)
	switch {
	case s.size > cache.Small:
		s.state = unmeasured
	case s.size > 0 || !s.node.Replica:
		s.deliver(start)
	}
}

func (s *source) measure(size int) {
	s.state, s.size = measured, size
	if size == 0 {
		s.deliver(nil)
	}
}

func (s *source) deliver(value []byte) {
	s.state = inline
	for _, f := range s.feeds {
		f.to.Begin(len(value))
		f.write(0, 0, value)
	}
}

// leaveNode gives up a source's first choice of node.
func (e *evaluation) leaveNode(s *source, cause error) {
	if s.node.Replica && resp.OwnReply(cause) == "" && !errors.Is(cause, errMiss) {
		e.Router.ReplicaFailed(s.node.Addr)
	}
	if s.node.Replica && errors.Is(cause, errMiss) {
		metrics.FallbackMiss.Count()
	} else if s.node.Replica {
		metrics.FallbackReplicaError.Count()
	}
	s.node, s.bySlot, s.version, s.steady = cache.Node{DB: s.node.DB}, true, nil, false
}

// survey gives small values to their feeds, and finds the sizes and versions of the others. For small and for cached
// values it is one round trip.
func (e *evaluation) survey(sources []*source) error {
	if len(sources) == 0 {
		return nil
	}
	e.cache.Known(e.call.Login.DB, e.query.Keys, func(i, _ int) { e.sources[i].state = max(e.sources[i].state, unmeasured) })
	if err := e.route(sources); err != nil {
		return err
	}
	for batch := range slices.Chunk(sources, surveyBatch) {
		// Each round moves a source on to its next state, or to its slot.
		for slices.ContainsFunc(batch, func(s *source) bool { return s.state < measured }) {
			if err := e.surveyRound(batch); err != nil {
				return err
			}
		}
	}
	return nil
}

// route gives each shard's sources one replica, if the policy chooses one. A command that stores reads primaries: a
// stale source would be stored for good.
func (e *evaluation) route(sources []*source) error {
	if e.call.Command.Write || !e.call.Policy.UsesReplicas() {
		return nil
	}
	settings, since := e.call.Settings(), e.Now()
	for settings.From != policy.Primary {
		m, hashes, waits := e.Map(), map[int][]uint64{}, false
		for _, s := range sources {
			if shard := m.Owner(s.Slot); shard >= 0 && !s.node.Replica {
				hashes[shard] = append(hashes[shard], replicas.Hash(s.Key))
			}
		}
		chosen := map[int]string{}
		for shard := range hashes {
			switch addr, verdict := e.Router.Choose(m, shard, hashes[shard], settings, since); verdict {
			case replicas.UseReplica:
				chosen[shard] = addr
			case replicas.Wait:
				waits = true
			case replicas.Unavailable:
				return replicas.ErrUnavailable
			case replicas.UsePrimary:
			}
		}
		for _, s := range sources {
			if addr := chosen[m.Owner(s.Slot)]; addr != "" {
				s.node.Addr, s.node.Replica = addr, true
			}
		}
		if !waits {
			break
		}
		if err := e.Sleep(replicas.AskAgainAfter); err != nil {
			return err
		}
	}
	return nil
}

// request is one for the source's replica, or else for its slot.
func (e *evaluation) request(s *source) nodes.Request {
	request := nodes.Request{Target: nodes.Slot(s.Slot), Login: e.Own()}
	if s.node.Replica {
		request.Target, request.Login.Replica = nodes.Node(s.node.Addr), true
	}
	return request
}

func (e *evaluation) surveyRound(sources []*source) error {
	var observations []*observation
	for _, s := range sources {
		if s.state == unmeasured && !s.bySlot && !s.node.Replica {
			s.node.Addr = e.Map().Primary(s.Slot)
			s.bySlot = s.node.Addr == ""
		}
		args := s.args[:0]
		switch {
		case s.state == unknown:
			args = append(args, getrange, s.Key, firstByte, pastSmall)
		case s.state > unmeasured:
			continue
		case s.bySlot:
			args = append(args, strlen, s.Key)
		default:
			observations = enlist(observations, s)
			continue
		}
		e.requests, e.asked = append(e.requests, e.request(s)), append(e.asked, s)
		request := &e.requests[len(e.requests)-1]
		// Many clients read the same days. No write of them is under way, since the plan holds them.
		request.Args, request.Visit, request.Joins = args, s.visit, true
	}
	for _, o := range observations {
		e.requests = append(e.requests, e.observe(o))
	}
	results, asked := e.Send(e.requests...), e.asked
	e.requests, e.asked = emptied(e.requests), e.asked[:0]

	fetched := 0
	for i, s := range asked {
		if s.state != measured {
			fetched += s.size
		}
		switch err := results[i].Failure(); {
		case err == nil && s.state == unknown:
			e.leaveNode(s, errMiss)
		case err == nil:
		case !s.node.Replica:
			return err
		default:
			e.leaveNode(s, err)
		}
	}
	fetchedBytes.Add(float64(fetched))
	for i, o := range observations {
		if err := e.record(o, results[len(asked)+i].Err); err != nil {
			return err
		}
	}
	return nil
}

// observation is the cache's question to one node.
type observation struct {
	node      cache.Node
	sources   []*source
	sightings []cache.Sighting
}

func enlist(all []*observation, s *source) []*observation {
	i := slices.IndexFunc(all, func(o *observation) bool { return o.node == s.node })
	if i < 0 {
		i, all = len(all), append(all, &observation{node: s.node})
	}
	all[i].sources = append(all[i].sources, s)
	return all
}

func (e *evaluation) observe(o *observation) nodes.Request {
	keys := make([][]byte, len(o.sources))
	for i, s := range o.sources {
		keys[i] = s.Key
	}
	return nodes.Request{Target: nodes.Node(o.node.Addr), Stream: func(ctx context.Context, _ nodes.Place) (err error) {
		ctx, _, stop := withPatience(ctx, e.Patience)
		defer stop()
		o.sightings, err = e.cache.Observe(ctx, o.node, keys)
		return err
	}}
}

func (e *evaluation) record(o *observation, err error) error {
	if errors.Is(err, nodes.ErrStalled) && !o.node.Replica {
		return err
	}
	for i, s := range o.sources {
		if o.sightings == nil {
			e.leaveNode(s, err)
			continue
		}
		switch seen := o.sightings[i]; {
		case seen.Refusal != nil:
			e.leaveNode(s, seen.Refusal)
		case seen.Size == 0 && s.node.Replica:
			e.leaveNode(s, errMiss)
		default:
			s.version, s.steady = seen.Version, seen.Steady
			s.measure(seen.Size)
		}
	}
	return nil
}
