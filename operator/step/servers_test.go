//go:build !race

package step

import (
	"maps"
	"slices"

	"github.com/bitspan/bitspan/slotmap"
)

// This file models what the servers do by themselves: gossip, replication and elections. It keeps their
// hazards: a replica copies whatever answers at its primary's address, a node deletes the keys of a slot that
// it loses, and a failover forgets open slots.

// content is the slots whose present keys a node holds, in two halves, so that a slot can be half moved.
type content [2]Slots

func (c content) plus(d content) content  { return content{c[0].Plus(d[0]), c[1].Plus(d[1])} }
func (c content) minus(d content) content { return content{c[0].Minus(d[0]), c[1].Minus(d[1])} }
func (c content) keys() int64             { return int64(c[0].Count() + c[1].Count()) }

// server is one node. Without a process, it is what the node's files hold.
type server struct {
	Node
	id    string
	epoch int64
	data  content
	copy  Copy
	// writes are the fingerprints of those in its log.
	writes []byte
	// leading is set once it has taken writes as a primary, since its start or its promotion.
	leading bool
}

func (w *world) newEpoch() int64 { w.epoch++; return w.epoch }

// runServers lets the running servers talk until nothing changes hands.
func (w *world) runServers() {
	live := w.live()
	for i, from := range live {
		w.broadcast(from, live[i+1:])
	}
	for _, p := range live {
		for id, peer := range p.server.Peers {
			q := w.at(peer.IP)
			if failing := q == nil || q.server.id != id; failing != peer.Failing {
				peer.Failing = failing
				p.server.Peers[id] = peer
			}
		}
	}
	w.replicate()
	for _, p := range live {
		s := p.server
		// A node that finds a stranger at its primary's address stops pinging it, and never finds it failed.
		if primary := s.Peers[s.PrimaryID]; s.Linked && primary.Failing && w.at(primary.IP) == nil && w.chance(30) && w.electable(p) {
			w.promote(p)
		}
	}
}

func (w *world) broadcast(from *simPod, live []*simPod) {
	for _, to := range live {
		ours, theirs := from.server.Peers[to.server.id], to.server.Peers[from.server.id]
		if ours.IP == to.ip || theirs.IP == from.ip {
			w.hear(to, from)
			w.hear(from, to)
		}
	}
}

func (w *world) hear(to, from *simPod) {
	s, sender := to.server, from.server
	view := s.Peers[sender.id]
	if view.IP != from.ip || view.PrimaryID != sender.PrimaryID {
		view.IP, view.PrimaryID, view.Failing = from.ip, sender.PrimaryID, false
		s.Peers[sender.id] = view
		if s.PrimaryID == sender.id {
			s.PrimaryIP = from.ip
		}
	}
	if sender.PrimaryID == "" {
		s.learn(sender.id, sender.epoch, sender.Slots)
	} else if len(view.Slots) > 0 {
		// It was failed over: its slots are its new primary's.
		s.learn(sender.PrimaryID, sender.Peers[sender.PrimaryID].Epoch, sender.Peers[sender.PrimaryID].Slots)
		view = s.Peers[sender.id]
		view.Slots = nil
		s.Peers[sender.id] = view
	}
	for id, theirs := range sender.Peers {
		if ours, known := s.Peers[id]; id != s.id && !theirs.Failing && (!known || ours.Failing && ours.IP != theirs.IP) {
			ours.IP = theirs.IP
			s.Peers[id] = ours
			if s.PrimaryID == id {
				s.PrimaryIP = theirs.IP
			}
		}
	}
}

// learn applies a primary's claim. The higher epoch has each slot.
func (s *server) learn(id string, epoch int64, claim Slots) {
	view, known := s.Peers[id]
	if !known || view.Epoch >= epoch && slices.Equal(view.Slots, claim) {
		return
	}
	view.Epoch = max(view.Epoch, epoch)
	won, succeeds := claim, false
	yield := func(held Slots, heldEpoch int64, mine bool) Slots {
		if !held.Overlaps(claim) {
			return held
		}
		if heldEpoch >= epoch {
			won = won.Minus(held)
			return held
		}
		succeeds = succeeds || mine && slices.Equal(held, claim)
		return held.Minus(claim)
	}
	for other, peer := range s.Peers {
		if other != id {
			peer.Slots = yield(peer.Slots, peer.Epoch, other == s.PrimaryID)
			s.Peers[other] = peer
		}
	}
	before := s.Slots
	s.Slots = yield(s.Slots, s.epoch, true)
	view.Slots = won
	s.Peers[id] = view
	if succeeds {
		s.follow(id)
	} else if lost := before.Minus(s.Slots); len(lost) > 0 {
		s.data = s.data.minus(content{lost, lost})
	}
}

func (s *server) follow(id string) {
	s.Linked = s.Linked && s.PrimaryID != ""
	s.PrimaryID, s.PrimaryIP, s.Synced = id, s.Peers[id].IP, false
	s.Migrating, s.Importing = nil, nil
}

func (w *world) replicate() {
	for _, p := range w.live() {
		if p.server.PrimaryID == "" {
			w.advanceCopy(p.server)
		}
	}
	for _, p := range w.live() {
		s := p.server
		if s.PrimaryID == "" {
			continue
		}
		source := w.at(s.PrimaryIP)
		if source == nil || source.server.PrimaryID != "" {
			s.Synced = false
		} else if s.Synced || w.chance(70) {
			s.data, s.Synced, s.Linked = source.server.data, true, true
			s.Offset, s.copy, s.writes, s.leading = w.ticks, source.server.copy, slices.Clip(source.server.writes), false
		}
	}
}

// electable reports whether most of the primaries that the replica knows would vote for it.
func (w *world) electable(p *simPod) bool {
	s := p.server
	primary := s.Peers[s.PrimaryID]
	owners, votes := 0, 0
	for _, peer := range s.Peers {
		if len(peer.Slots) == 0 {
			continue
		}
		owners++
		if voter := w.at(peer.IP); voter != nil && !peer.Failing && len(voter.server.Slots) > 0 {
			outdated := voter.server.Slots.Overlaps(primary.Slots) && voter.server.id != s.PrimaryID
			for _, seen := range voter.server.Peers {
				outdated = outdated || seen.Epoch > primary.Epoch && seen.Slots.Overlaps(primary.Slots)
			}
			if !outdated {
				votes++
			}
		}
	}
	return len(primary.Slots) > 0 && votes*2 > owners
}

func (w *world) promote(p *simPod) {
	s := p.server
	old := s.Peers[s.PrimaryID]
	s.Slots, old.Slots = old.Slots, nil
	s.Peers[s.PrimaryID] = old
	s.PrimaryID, s.PrimaryIP, s.Synced, s.Linked, s.epoch = "", "", false, false, w.newEpoch()
	w.broadcast(p, w.live())
}

// claim makes the slots a primary's own, under a new epoch.
func (w *world) claim(p *simPod, slots Slots) {
	s := p.server
	for id, peer := range s.Peers {
		peer.Slots = peer.Slots.Minus(slots)
		s.Peers[id] = peer
	}
	s.Slots, s.epoch, s.Importing = s.Slots.Plus(slots), w.newEpoch(), unmark(s.Importing, slots)
	w.broadcast(p, w.live())
}

func mark(open []OpenSlot, slots Slots, peer string) []OpenSlot {
	open = unmark(open, slots)
	for slot := range slots.Each {
		open = append(open, OpenSlot{Slot: slot, Peer: peer})
	}
	return open
}

func unmark(open []OpenSlot, slots Slots) []OpenSlot {
	return slices.DeleteFunc(slices.Clone(open), func(o OpenSlot) bool {
		return slices.ContainsFunc(slots, func(r slotmap.Range) bool { return r.First <= o.Slot && o.Slot <= r.Last })
	})
}

// transfer moves one half of the slots' keys. Writes go on, so other copies of them are no longer current.
func (w *world) transfer(source, target *server, slots Slots, half int) {
	var moved content
	moved[half] = source.data[half].Within(slots)
	for _, s := range w.servers() {
		s.data = s.data.minus(moved)
	}
	for _, p := range w.pods {
		p.unread = p.unread.minus(moved)
	}
	target.data = target.data.plus(moved)
	w.replicate()
}

// move does a migration's work, or only so many of its stages if it is cut short.
func (w *world) move(s Step, stages int) {
	source, target := w.pod(s.Pod), w.pod(s.Target)
	work := []func(){
		func() { target.server.Importing = mark(target.server.Importing, s.Slots, s.Pod.ID) },
		func() { source.server.Migrating = mark(source.server.Migrating, s.Slots, s.Target.ID) },
		func() { w.transfer(source.server, target.server, s.Slots, 0) },
		func() { w.transfer(source.server, target.server, s.Slots, 1) },
		func() { w.claim(target, s.Slots) },
		func() { source.server.Migrating = unmark(source.server.Migrating, s.Slots) },
	}
	if s.Atomic {
		work, stages = work[2:5], 3
	}
	for _, stage := range work[:min(stages, len(work))] {
		stage()
	}
}

// command does a step that acts on servers, and refuses it where a server would.
func (w *world) command(s Step, stages int) {
	if s.Kind == Forget {
		for _, other := range s.Others {
			delete(w.pod(other).server.Peers, s.ID)
		}
		return
	}
	p := w.pod(s.Pod)
	switch me := p.server; s.Kind {
	case Meet:
		for _, other := range s.Others {
			w.hear(p, w.pod(other))
			w.hear(w.pod(other), p)
		}
	case Demote:
		me.data = content{}
		fallthrough
	case Replicate:
		if me.PrimaryID == "" && (len(me.Slots) > 0 || me.data.keys() > 0) {
			w.failf("%s is not empty, and would refuse to replicate", p.name)
		}
		me.follow(s.Target.ID)
	case Detach:
		*me = server{id: me.id, epoch: me.epoch, Node: Node{Peers: map[string]Peer{}}}
	case Failover:
		if old := w.at(me.PrimaryIP); len(old.server.Migrating)+len(old.server.Importing) > 0 && !old.full {
			w.failf("failing over %s, which has an open slot", old.name)
		}
		fallthrough
	case Promote, Takeover:
		if s.Kind == Takeover || w.electable(p) {
			w.promote(p)
			me.Migrating = slices.Clone(s.Reopen)
		}
	case Assign:
		w.claim(p, s.Slots)
	case Move:
		w.move(s, stages)
	case Close:
		me.Migrating, me.Importing = unmark(me.Migrating, s.Slots), unmark(me.Importing, s.Slots)
	default:
		w.failf("unexpected step %s", s.Kind)
	}
}

// readdress is what the agent does to its node's table before it starts it.
func (s *server) readdress(others []*Pod) {
	for _, id := range slices.Collect(maps.Keys(s.Peers)) {
		peer := s.Peers[id]
		if found := find(others, func(p *Pod) bool { return p.ID == id }); found != nil {
			peer.IP = found.IP
		} else if id == s.PrimaryID {
			peer.IP = ""
		}
		peer.Failing = true // until it has answered
		s.Peers[id] = peer
	}
	s.PrimaryIP = s.Peers[s.PrimaryID].IP
}
