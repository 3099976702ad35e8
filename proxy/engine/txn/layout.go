package txn

import (
	"fmt"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/slotmap"
)

// statement is one command of a transaction that runs under its hold.
type statement struct {
	*client.Call
	// index is its place among the transaction's replies.
	index int
	plan  Plan
	// written has the keys that it may change.
	written [][]byte
	// direct says that it is about all keys or all nodes, so that Prepare does all its work.
	direct bool
	// denied says that its plan's Allow has refused it.
	denied bool
}

func (s *statement) writesKeys() bool {
	return len(s.written) > 0 || (s.Command.AllKeys || s.plan.Stored != nil) && s.Command.Write
}

// asCaller reports whether it reaches a node as it is, and must do that under its caller's login.
func (s *statement) asCaller() bool {
	return s.Command.AsCaller && !s.Route.CrossSlot() && !s.inProxy()
}

// inProxy reports whether it is a script that no node runs.
func (s *statement) inProxy() bool { return s.Command.Script && s.Route.Kind == planner.Planned }

// layout is how a transaction's statements are arranged. It depends on no data.
type layout struct {
	statements []statement
	// stages are runs of statements that are prepared together, and then take effect together. A statement starts a new
	// one if it has to read what an earlier one of the stage writes.
	stages [][]statement
	// lastWriting is the last stage that writes, or -1.
	lastWriting int
	// slot is the one that is written, and manySlots says that there are more.
	slot      int
	manySlots bool
	mode      policy.Transactions
	// committed says that the writes need pending keys to be atomic, and split that the policy does without.
	committed, split bool
	// grows says that a statement claims keys as it runs.
	grows bool
}

func arrange(statements []statement, watching bool) layout {
	l := layout{statements: statements, lastWriting: -1, slot: planner.NoSlot, mode: policy.Split}
	l.grows = slices.ContainsFunc(statements, func(s statement) bool { return s.plan.Grows })
	reads := l.grows || slices.ContainsFunc(statements, func(s statement) bool { return s.direct || len(s.plan.Reads) > 0 })
	var (
		dirty         dirt
		first, writes int
		writers       int
	)
	for i := range statements {
		s := &statements[i]
		if reads && i > first && dirty.concerns(s) {
			l.stages, first, dirty = append(l.stages, statements[first:i]), i, dirt{}
		}
		if reads {
			dirty.add(s)
		}
		if !s.writesKeys() {
			continue
		}
		writers++
		l.mode = l.mode.Stricter(s.Settings().Transactions)
		if l.lastWriting < len(l.stages) {
			l.lastWriting, writes = len(l.stages), writes+1
		}
		for _, key := range s.written {
			slot := s.slotOf(key)
			l.manySlots = l.manySlots || l.slot != planner.NoSlot && slot != l.slot
			l.slot = slot
		}
	}
	l.stages = append(l.stages, statements[first:])
	several := l.manySlots && (writers > 1 || !slices.ContainsFunc(statements, func(s statement) bool { return s.plan.WritesOne }))
	l.split = several && l.mode == policy.Split && !watching && !reads
	scripted := l.grows && slices.ContainsFunc(statements, func(s statement) bool { return s.plan.Stored != nil && s.Command.Write })
	l.committed = (several || writes > 1 || scripted) && !l.split
	return l
}

func (s *statement) slotOf(key []byte) int {
	if s.Route.Slot != planner.NoSlot {
		return s.Route.Slot
	}
	return slotmap.Slot(key)
}

// dirt is what the statements of a stage are going to do.
type dirt struct {
	keys map[string]bool
	// slots are those of scripts, which may write any key there.
	slots           map[int]bool
	effects, writes bool
	// anywhere says that a script in the proxy has left its journal, which only the stage's end removes.
	anywhere bool
}

func (d *dirt) add(s *statement) {
	d.effects = d.effects || !s.direct
	d.anywhere = d.anywhere || s.plan.Stored != nil
	if len(s.written) == 0 {
		return
	}
	if d.keys == nil {
		d.keys, d.slots = map[string]bool{}, map[int]bool{}
	}
	d.writes = true
	if s.Command.Script {
		d.slots[s.Route.Slot] = true
	}
	for _, key := range s.written {
		d.keys[string(key)] = true
	}
}

// concerns reports whether a statement cannot be prepared until the stage has taken effect.
func (d *dirt) concerns(s *statement) bool {
	switch {
	case s.plan.Grows:
		return true
	case s.direct:
		return s.Command.Write && d.effects || s.Command.AllKeys && (d.writes || d.anywhere)
	}
	dirty := func(key []byte) bool { return d.keys[string(key)] || d.slots[slotmap.Slot(key)] }
	return d.writes && (slices.ContainsFunc(s.plan.Reads, dirty) || slices.ContainsFunc(s.plan.Consults, dirty))
}

// claims is what the transaction has to hold. guarded says that its watched keys are checked by the node that it writes.
func (l *layout) claims(watched [][]byte, guarded, exclusive bool) []hold.Claim {
	write, read := hold.Put, hold.Read
	switch {
	case l.split:
		read = hold.Get
	case exclusive || len(l.stages) > 1:
		write = hold.Exclusive
	case l.committed:
		write, read = hold.Commit, hold.Commit
	}
	// What is read in the one step that writes, or in the only step, needs no protection beyond that step.
	home := planner.NoSlot
	if write == hold.Put && !l.manySlots {
		home = l.home()
	}
	size := len(watched)
	for i := range l.statements {
		size += len(l.statements[i].Route.Keys) + 1
	}
	claims := make([]hold.Claim, 0, size)
	for i := range l.statements {
		claims = l.statements[i].appendClaims(claims, write, read, home)
	}
	for _, key := range watched {
		claim := hold.Claim{Key: key, Slot: slotmap.Slot(key), Mode: hold.Read}
		if guarded && write == hold.Put {
			claim.Mode = hold.Get
		}
		claims = append(claims, claim)
	}
	return claims
}

// home is the slot of the transaction's last step: the one that it writes, or else the only one that it has.
func (l *layout) home() int {
	if l.slot != planner.NoSlot {
		return l.slot
	}
	home := planner.NoSlot
	for i := range l.statements {
		s := &l.statements[i]
		if s.Route.Slot == planner.NoSlot || len(s.plan.Reads) > 0 || i > 0 && s.Route.Slot != home {
			return planner.NoSlot
		}
		home = s.Route.Slot
	}
	return home
}

func (s *statement) appendClaims(claims []hold.Claim, write, read hold.Mode, home int) []hold.Claim {
	mode := func(written bool, slot int) hold.Mode {
		switch {
		case written:
			return write
		case slot == home:
			return hold.Get
		}
		return read
	}
	switch c := s.Command; {
	case c.AllKeys && c.Write:
		return append(claims, hold.Claim{Scope: hold.Keyspace, Mode: hold.Exclusive})
	case c.AllKeys:
		return append(claims, hold.Claim{Scope: hold.Keyspace, Mode: hold.Read})
	case c.Script && !s.inProxy():
		return append(claims, hold.Claim{Scope: hold.WholeSlot, Slot: s.Route.Slot, Mode: mode(c.Write, s.Route.Slot)})
	}
	for _, key := range s.plan.Reads {
		claims = append(claims, hold.Claim{Key: key, Slot: s.slotOf(key), Mode: hold.Read})
	}
	for _, key := range s.written {
		claims = append(claims, hold.Claim{Key: key, Slot: s.slotOf(key), Mode: write})
	}
	for _, key := range s.plan.Consults {
		claims = append(claims, hold.Claim{Key: key, Slot: s.slotOf(key), Mode: hold.Get})
	}
	if len(s.plan.Reads) == len(s.Route.Keys) || len(s.written) == len(s.Route.Keys) {
		return claims
	}
	// Reads and written are usually in the order of the command's keys. A key that this misses is only claimed twice.
	reads, written, consults := s.plan.Reads, s.written, s.plan.Consults
	for _, key := range s.Route.Keys {
		isRead, isWritten := skip(&reads, key), skip(&written, key)
		if isConsulted := skip(&consults, key); !isRead && !isWritten && !isConsulted {
			slot := s.slotOf(key)
			claims = append(claims, hold.Claim{Key: key, Slot: slot, Mode: mode(false, slot)})
		}
	}
	return claims
}

// skip drops the first of the keys if it is the given one.
func skip(keys *[][]byte, key []byte) bool {
	if len(*keys) == 0 || string((*keys)[0]) != string(key) {
		return false
	}
	*keys = (*keys)[1:]
	return true
}

// refusal is the error for what the policy's Refuse does not allow, or nil. queued says that it came by MULTI.
func (l *layout) refusal(queued bool, watched [][]byte) error {
	if l.mode != policy.Refuse {
		return nil
	}
	written := map[int]bool{}
	for i := range l.statements {
		s := &l.statements[i]
		if s.Command.AllKeys && s.Command.Write {
			return refuse("this transaction has %s, which writes to every shard", s.Command.Title())
		}
		for _, key := range s.written {
			written[s.slotOf(key)] = true
		}
	}
	switch {
	case !queued && l.statements[0].Command.Class == planner.ClassAllOrNothing && len(written) > 1:
		return refuse("%s writes to %d slots", l.statements[0].Command.Title(), len(written))
	case !queued:
		return nil
	case len(written) > 1:
		return refuse("this transaction writes to %d slots", len(written))
	case slices.ContainsFunc(watched, func(key []byte) bool { return !written[slotmap.Slot(key)] }):
		return refuse("this transaction watches a key outside the slot that it writes")
	}
	for _, stage := range l.stages[1 : l.lastWriting+1] {
		if stage[0].direct {
			return refuse("this transaction has %s, which needs other slots, between its writes", stage[0].Command.Title())
		}
	}
	return nil
}

func refuse(format string, args ...any) error {
	return resp.Error("CROSSSLOT " + fmt.Sprintf(format, args...) +
		", and the policy has crossSlot.transactions: Refuse; give its keys one {tag}, or set that to Atomic")
}
