//go:build !race

package step

import (
	"encoding/binary"
	"maps"
	"strconv"
	"time"
)

// This file models what goes wrong with a volume, what an agent finds on it, and what a person does about it.

// What an agent still has of a table that is lost.
const (
	tableKept = iota
	spareKept
	idKept
	nothingKept
)

// damage is what is wrong with one volume.
type damage struct {
	// files is Short or Unloadable, if either.
	files Files
	table int
	full  bool
	// noRecord is set if nothing ties the log to an offset, as on a volume of the first release.
	noRecord bool
	// lacks is what the files lack without showing it, as when the log was turned off.
	lacks content
	// unread is what damaged files hold. It does not count as a copy until a server has loaded it.
	unread content
}

// harmFiles kills the server, and leaves it files that have at best the first half of each slot.
func (w *world) harmFiles(p *simPod, files Files) {
	w.kill(p)
	if s := p.server; s != nil && !w.ephemeral && !p.emptied {
		if files == Log {
			p.lacks[1] = p.lacks[1].Plus(s.data[1])
		} else if p.files != Unloadable {
			p.files = files
		}
		p.unread, s.data = content{s.data[0].Plus(p.unread[0])}, content{}
		s.copy.Offset, s.copy.At = s.copy.Offset-1e9, time.Time{}
		s.writes = nil
	}
}

func (w *world) loseTable(p *simPod, left int) {
	w.kill(p)
	if s := p.server; s != nil {
		// With no trace of who it was, a node may have to give way to an older copy.
		p.table = max(p.table, left)
		if p.table == nothingKept {
			p.unread, s.data = p.unread.plus(s.data), content{}
		}
	}
}

// advanceCopy has a running primary take writes.
func (w *world) advanceCopy(s *server) {
	if !s.leading {
		w.ids++
		s.leading, s.copy.History = true, "h"+strconv.Itoa(w.ids)
	}
	s.copy.Offset, s.copy.At = w.ticks*10*pingBytes, time.Unix(0, 0).Add(time.Duration(w.ticks)*tick)
	w.ids++
	s.writes = binary.BigEndian.AppendUint16(s.writes, uint16(w.ids))
}

// readLog returns a log that has never been rewritten, with all its writes or only the last.
func (s *server) readLog(all bool) AOF {
	log := AOF{Began: time.Unix(0, 0), Ended: time.Unix(60, 0), Writes: s.writes}
	if !all {
		log.Writes = s.writes[max(0, len(s.writes)-4*FingerprintSize):]
	}
	return log
}

// inspect is what the pod's agent knows before it starts its server.
func (w *world) inspect(p *simPod) Start {
	me := Start{IP: p.ip, Shard: p.shard, Waited: time.Duration(w.ticks-p.since) * tick, Full: p.full}
	me.Alone = max(w.want.Replicas, w.sizes[p.shard]-1) == 0
	s := p.server
	if s == nil {
		return me
	}
	me.TableLost, me.HasSpare = p.table != tableKept, p.table == spareKept
	if p.table != nothingKept {
		me.ID = s.id
	}
	if p.table <= spareKept {
		me.Epoch, me.Slots, me.Inherits = s.epoch, s.Slots, s.Peers[s.PrimaryID].Slots
		if s.PrimaryID != "" {
			me.Epoch = s.Peers[s.PrimaryID].Epoch
		}
		for _, peer := range s.Peers {
			if peer.PrimaryID == s.id {
				me.Replicas++
			}
		}
		me.Replicas = min(me.Replicas, max(w.want.Replicas, w.sizes[p.shard]-1))
	}
	switch {
	case w.ephemeral || p.emptied:
	case p.files == Unloadable:
		me.Files = Unloadable
	case p.files == Short:
		me.Files, me.Copy, me.Missing = Short, s.copy, 1
	case p.complete:
		me.Files, me.Copy = Complete, s.copy
	default:
		me.Files, me.Copy = Log, s.copy
	}
	if p.table == nothingKept || p.noRecord {
		me.Copy = Copy{}
	}
	return me
}

// load is the server's start with whatever its files hold.
func (w *world) load(p *simPod, me Start) {
	if p.table != tableKept || p.files == Unloadable || p.full || p.files == Short && len(me.Slots) > 0 {
		w.failf("%s starts, with a volume that is %+v", p.name, p.damage)
	}
	// Nothing shows that such files are behind, except a replica's. That gets a limited time to turn up.
	for _, q := range w.pods {
		if q.server != nil && len(me.Slots) > 0 && q != p && q.server.epoch < me.Epoch &&
			(q.server.PrimaryID != me.ID || q.phase < Starting && (me.Waited >= ElectionTime || me.Replicas < w.sizes[p.shard]-1)) {
			q.server.data, w.kept = q.server.data.minus(p.lacks), w.kept.minus(p.lacks)
		}
	}
	p.server.data = p.server.data.plus(p.unread)
	p.damage, p.emptied = damage{}, false
}

func (w *world) recoverTable(p *simPod, s Step) {
	me := p.server
	p.table = tableKept
	if s.ID != me.id {
		w.failf("%s, which is %s, takes the ID %s", p.name, me.id, s.ID)
	}
	if s.Pod == nil {
		return
	}
	witness := w.pod(s.Pod).server
	view := witness.Peers[me.id]
	me.Node = Node{PrimaryID: view.PrimaryID, Slots: view.Slots, Peers: maps.Clone(witness.Peers)}
	if len(me.Slots) > 0 {
		me.PrimaryID = ""
	}
	me.Peers[witness.id] = Peer{IP: s.Pod.IP, PrimaryID: witness.PrimaryID, Slots: witness.Slots, Epoch: witness.epoch}
	me.epoch = max(view.Epoch, me.epoch)
	delete(me.Peers, me.id)
}

func (w *world) setAside(p *simPod, keptID string) {
	s, unread := p.server, p.unread[0].Plus(p.server.data[0])
	unserved := unread.Within(s.Slots.Plus(s.Peers[s.PrimaryID].Slots))
	for _, q := range w.live() {
		unserved = unserved.Minus(q.server.Slots)
	}
	if len(unserved) > 0 && p.table == tableKept {
		w.failf("%s sets aside slots %s, which nobody serves", p.name, unserved)
	}
	s.data, s.copy, s.writes = content{}, Copy{}, nil
	if keptID == "" {
		p.server = nil
	}
	p.damage, p.complete, p.emptied, p.shown = damage{}, false, p.server != nil, AOF{}
}

// mend does what the status asks of a person about a volume.
func (w *world) mend(reason string) {
	seen := w.observe()
	for _, p := range w.pods {
		switch {
		case reason == ReasonVolumeFull && p.full:
			for _, q := range w.live() {
				if len(Summarize(seen).Gaps) == 0 && p.phase == Running && len(p.server.Slots) > 0 && !q.full && q.server.Synced && q.server.PrimaryID == p.server.id {
					w.failf("%s is full and still the primary, though %s has room", p.name, q.name)
				}
			}
			w.logf("user makes room on %s", p.name)
			p.full = false
		case reason == ReasonFilesDamaged && p.fault != nil && p.fault.Reason == reason:
			w.logf("user mends the files of %s", p.name)
			if p.table != tableKept {
				p.table = tableKept
			} else {
				p.files, p.server.copy = NoFiles, Copy{}
			}
			w.kill(p)
		}
	}
}
