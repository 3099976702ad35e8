package nodes

import (
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// sharing has this turn's requests that are Shared. Those that are alike are sent as one, after the turn's others.
type sharing struct {
	open map[likeness][]*try
	wire []byte
}

type likeness struct {
	target Target
	login  link.Login
	wire   string
}

// share has a try wait for the result of its like. It can be cancelled and time out meanwhile, as in a pause.
func (s *Sender) share(t *try) {
	r, wire := t.request(), s.sharing.wire[:0]
	wire = resp.AppendCommand(wire, r.Args)
	for _, args := range r.Pipeline {
		wire = resp.AppendCommand(wire, args)
	}
	s.sharing.wire = wire
	if s.sharing.open == nil {
		s.sharing.open = map[likeness][]*try{}
		s.Loop.Schedule((*sharer)(s))
	}
	like := likeness{r.Target, r.Login, string(wire)}
	t.pausing, t.shares = true, true
	s.sharing.open[like] = append(s.sharing.open[like], t)
}

// sharer sends the shared requests of a turn.
type sharer Sender

func (s *sharer) Work() {
	open := s.sharing.open
	s.sharing.open = nil
	for _, tries := range open {
		one := new(Batch)
		for _, t := range tries {
			if t.batch != nil && (one.Requests == nil || t.batch.Deadline.After(one.Deadline)) {
				one.Requests, one.Deadline = []Request{*t.request()}, t.batch.Deadline
				one.Requests[0].Shared = false
			}
		}
		one.Done = func() {
			for _, t := range tries {
				t.pausing = false
				if t.batch == nil {
					t.recycle()
				} else {
					t.batch.settle(t, one.Results[0])
				}
			}
		}
		(*Sender)(s).Send(one)
	}
}
