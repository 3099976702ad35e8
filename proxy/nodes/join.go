package nodes

import (
	"bytes"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/bitspan/bitspan/internal/resp"
)

// Equal requests that have Joins form a group, which is a list through try.joiner. The group is sent at the end of the
// turn, so the node runs it after each was asked for. Only the first try is written, and its link's reply goes to all.

// join adds a try to this turn's group of its equals, or begins one.
func (s *Sender) join(t *try) {
	t.pausing, t.hash = true, t.hashRequest()
	if last := s.joinable[t.hash]; last != nil && last.batch != nil && last.equals(t) {
		last.joiner = t
	} else {
		s.Loop.Schedule((*group)(t))
	}
	s.joinable[t.hash] = t
}

// group is the first try of a group.
type group try

// Work closes the group, and sends it.
func (g *group) Work() {
	delete(g.sender.joinable, g.hash)
	(*try)(g).resume()
}

// hashRequest is the same for tries that are equal.
func (t *try) hashRequest() uint64 {
	r := t.request()
	hash := xxhash.Sum64String(t.at.Addr) + xxhash.Sum64String(r.Login.Identity.User) + uint64(r.Target.Slot<<16+r.Login.DB<<2+int(r.Login.Proto))
	add := func(args resp.Args) {
		for _, arg := range args {
			hash = hash*31 + xxhash.Sum64(arg)
		}
	}
	add(r.Args)
	for _, args := range r.Pipeline {
		add(args)
	}
	return hash
}

func (t *try) equals(other *try) bool {
	a, b := t.request(), other.request()
	same := func(a, b resp.Args) bool { return slices.EqualFunc(a, b, bytes.Equal) }
	return t.at == other.at && a.Target == b.Target && a.Login == b.Login && a.Alone == b.Alone &&
		same(a.Args, b.Args) && slices.EqualFunc(a.Pipeline, b.Pipeline, same)
}

// resume sends a try that has waited, together with those that have joined it. It reports whether any was still wanted.
func (t *try) resume() (wanted bool) {
	var last *try // of those that are on the link
	for rest := t; rest != nil; {
		t := rest
		rest, t.joiner, t.pausing, t.queued = t.joiner, nil, false, false
		if t.batch == nil {
			t.recycle()
			continue
		}
		wanted = true
		switch {
		case !t.route():
		case last != nil && last.at == t.at:
			t.await(last.link)
			last.joiner, last = t, t
		default:
			switch t.send() {
			case sentOnLink:
				last = t
			case queuedForLink: // the rest wait with it
				t.joiner = rest
				for ; rest != nil; rest = rest.joiner {
					rest.queued = true
				}
			case notOnLink:
			}
		}
	}
	return wanted
}

// Receive gives a piece of a reply to the try and those that have joined it.
func (t *try) Receive(piece []byte, last bool, early resp.Error) {
	for t != nil {
		next := t.joiner // since the last piece may recycle the try
		t.receive(piece, last, early)
		t = next
	}
}

// Lost gives the failure of the link to the try and those that have joined it.
func (t *try) Lost(err error) {
	for t != nil {
		next := t.joiner
		t.lose(err)
		t = next
	}
}
