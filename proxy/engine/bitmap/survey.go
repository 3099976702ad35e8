package bitmap

import (
	"context"
	"io"
	"slices"
	"strconv"
	"sync"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// surveyBatch bounds the replies that wait in a node's memory.
const surveyBatch = 256

var (
	getrange, strlen = []byte("GETRANGE"), []byte("STRLEN")
	// A reply for this range that is not full is the whole value, at one instant.
	firstByte, pastSmall = []byte("0"), []byte(strconv.Itoa(cache.Small))

	fetchedBytes = metrics.PlanBytes.WithLabelValues("fetched")
	smallBuffers = sync.Pool{New: func() any { return new([cache.Small + 1]byte) }}
)

// sink takes in whole values. bitmap.Accumulator says how.
type sink interface {
	Begin(length int) bool
	Write(at int, part []byte)
}

// twice gives a sink every value two times.
type twice struct{ sink }

func (t twice) Write(at int, part []byte) {
	t.sink.Write(at, part)
	t.sink.Write(at, part)
}

// source is a planned source, and what the survey finds out about it.
type source struct {
	planner.Source
	errand
	// sink is where its value goes.
	sink sink

	size int
	// inline says that the survey has given the value to the sink already.
	inline bool
	// version, if not nil, is that of the key at errand.at.
	version *cache.Version
	steady  bool
}

func newSources(planned []planner.Source) []*source {
	all, sources := make([]source, len(planned)), make([]*source, len(planned))
	for i, p := range planned {
		all[i] = source{Source: p, errand: errand{slot: p.Slot}}
		sources[i] = &all[i]
	}
	return sources
}

func (s *source) feed(to sink) {
	if s.sink = to; s.Twice {
		s.sink = twice{to}
	}
}

// survey gives small values to their sinks, and finds the sizes and versions
// of the others. For small and for cached values it is one round trip.
func (r *runner) survey(ctx context.Context, sources []*source) error {
	if err := spread(ctx, r, sources, r.surveyNode); err != nil {
		return err
	}
	for _, s := range sources {
		if s.refusal != nil {
			return sourceError{s.refusal}
		}
	}
	return nil
}

// sourceError is a node's refusal to read a source. Inside a transaction it
// fails only its own command, as on one Redis.
type sourceError struct{ error }

func (e sourceError) Unwrap() error { return e.error }

func (r *runner) surveyNode(ctx context.Context, at place, sources []*source) error {
	var large, unknown []*source
	for _, s := range sources {
		if !at.asking && r.cache.Knows(at.Node, s.Key) {
			large = append(large, s)
		} else {
			unknown = append(unknown, s)
		}
	}
	if len(unknown) > 0 {
		if err := r.probe(ctx, at, unknown); err != nil {
			return err
		}
	}
	for _, s := range unknown {
		if !s.done && s.setback == nil {
			large = append(large, s)
		}
	}
	for batch := range slices.Chunk(large, surveyBatch) {
		if err := r.observe(ctx, at, batch); err != nil {
			return err
		}
	}
	return nil
}

// probe settles the small sources. It settles large ones only on a node that is
// importing their slot, where they are not cached.
func (r *runner) probe(ctx context.Context, at place, sources []*source) error {
	conn, err := r.borrow(ctx, at)
	if err != nil {
		return err
	}
	defer conn.Release()
	buffer := smallBuffers.Get().(*[cache.Small + 1]byte)
	defer smallBuffers.Put(buffer)
	for batch := range slices.Chunk(sources, surveyBatch) {
		for _, s := range batch {
			if at.asking {
				at.send(conn, strlen, s.Key)
			}
			at.send(conn, getrange, s.Key, firstByte, pastSmall)
		}
		if err := conn.Flush(); err != nil {
			return conn.Fail(err)
		}
		for _, s := range batch {
			if err := s.receiveProbe(conn, buffer[:]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s *source) receiveProbe(conn *link.Stream, buffer []byte) error {
	if s.at.asking {
		_, size, err := s.at.receive(conn)
		if err != nil {
			return err
		}
		s.size = int(size.Int())
	}
	start, err := s.receiveRange(conn, buffer)
	switch {
	case err != nil || start == nil:
	case len(start) > cache.Small:
		s.done = s.at.asking
	default:
		s.size, s.inline, s.done = len(start), true, true
		s.sink.Begin(len(start))
		s.sink.Write(0, start)
	}
	return err
}

// receiveRange reads the reply to a GETRANGE into the buffer. It returns nil if
// the reply is none to go by.
func (e *errand) receiveRange(conn *link.Stream, buffer []byte) ([]byte, error) {
	length, other, err := e.at.receive(conn)
	switch {
	case err != nil:
		return nil, err
	case other != nil:
		e.refused(resp.Error(other.Bytes()))
		return nil, nil
	case length < 0 || length > len(buffer):
		return nil, conn.Fail(io.ErrShortBuffer)
	}
	if _, err = io.ReadFull(conn, buffer[:length]); err == nil {
		err = conn.EndBulk()
	}
	if err != nil {
		return nil, conn.Fail(err)
	}
	if fetchedBytes.Add(float64(length)); !e.accepts(length) {
		return nil, nil
	}
	return buffer[:length], nil
}

func (r *runner) observe(ctx context.Context, at place, sources []*source) error {
	keys := make([][]byte, len(sources))
	for i, s := range sources {
		keys[i] = s.Key
	}
	sightings, err := r.cache.Observe(ctx, at.Node, keys)
	for i, sighting := range sightings {
		switch s := sources[i]; {
		case sighting.Refusal != "":
			s.refused(sighting.Refusal)
		case s.accepts(sighting.Size):
			s.size, s.version, s.done = sighting.Size, sighting.Version, true
			s.steady = s.version != nil && r.cache.Steady(s.version)
		}
	}
	return err
}
