package planner

import (
	"maps"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/slotmap"
)

// scheduler sorts a transaction's statements into batches. A slot gets one MULTI
// for all its writes, unless statements depend on each other in a circle over
// slots, or one that runs on its own stands between them.
type scheduler struct {
	Transaction
	written map[int]bool
	// home takes the statements without keys, or is NoSlot.
	home     int
	watching bool
	// unguarded has the watched slots that nothing has written yet.
	unguarded map[int]bool
	// cutAt is a command that made a new stage necessary.
	cutAt *Command

	// The rest is about the current stage.
	stage   *Stage
	batches []*Batch
	// early has the reads that come before every write, open the batch that takes
	// a slot's next piece, and late what must follow every write.
	early, open, late map[int]*Batch
	dirty             map[int]bool
	// pinned has the slots that a statement in After reads, with its command.
	// NoSlot stands for all.
	pinned map[int]*Command
}

func newScheduler(written, watched map[int]bool) *scheduler {
	s := &scheduler{written: written, home: NoSlot, watching: len(watched) > 0, unguarded: maps.Clone(watched)}
	candidates := written
	if len(written) == 0 {
		candidates = watched
	}
	if len(candidates) == 1 {
		s.home = slices.Collect(maps.Keys(candidates))[0]
	}
	s.startStage()
	return s
}

func (s *scheduler) startStage() {
	s.stage, s.batches = &Stage{}, nil
	s.early, s.open, s.late = map[int]*Batch{}, map[int]*Batch{}, map[int]*Batch{}
	s.dirty, s.pinned = map[int]bool{}, map[int]*Command{}
}

// lateRound sorts after every other round.
const lateRound = 1 << 30

func (s *scheduler) endStage() {
	slices.SortStableFunc(s.batches, func(a, b *Batch) int { return a.round - b.round })
	for i, batch := range s.batches {
		if i == 0 || batch.round != s.batches[i-1].round {
			s.stage.Rounds = append(s.stage.Rounds, nil)
		}
		round := &s.stage.Rounds[len(s.stage.Rounds)-1]
		*round = append(*round, batch)
		if batch.Write && s.unguarded[batch.Slot] {
			batch.Guarded = true
			delete(s.unguarded, batch.Slot)
		}
	}
	s.Stages = append(s.Stages, s.stage)
	s.startStage()
}

func (s *scheduler) add(i int, statement Statement) {
	c, plan := statement.Command, chooseQueued(statement, s.written)
	if c.Write && c.Class != ClassPubSub {
		s.unpin(statement)
	}
	if _, delegated := plan.(Delegate); delegated && c.Name == "bitop" {
		plan = s.chooseBitop(statement)
	}
	var pieces []Piece
	if pieced, ok := plan.(Pieced); ok {
		pieces = pieced.Pieces()
	}
	s.Plans, s.Pieces = append(s.Plans, plan), append(s.Pieces, pieces)

	switch plan := plan.(type) {
	case Refusal:
		s.stage.Before = append(s.stage.Before, i)
	case Send, Scatter, Sets, Streams:
		_, steps := plan.(Sets)
		for n, piece := range pieces {
			batch := s.batchFor(c, piece.Slot)
			batch.Steps = batch.Steps || steps || c.Unchecked
			s.put(batch, Item{i, n}, c)
		}
	case Gather:
		round := 1
		for n, piece := range pieces {
			source := s.open[piece.Slot]
			if !s.dirty[piece.Slot] {
				source = s.batchIn(s.early, piece.Slot, 0)
			}
			source.Items, source.Steps, source.feeds = append(source.Items, Item{i, n}), true, true
			round = max(round, source.round+1)
		}
		s.putFinal(i, statement, plan.Slot, round)
	case Staged:
		s.stage.Staged = append(s.stage.Staged, i)
		s.putFinal(i, statement, plan.Slot, 1)
	default:
		s.addAlone(i, statement)
	}
}

// unpin starts a new stage if a statement would change what an earlier one has
// yet to read.
func (s *scheduler) unpin(statement Statement) {
	if len(s.pinned) == 0 {
		return
	}
	reader := s.pinned[NoSlot]
	for slot := range slotsOf(statement.writtenKeys()) {
		if s.pinned[slot] != nil {
			reader = s.pinned[slot]
		}
	}
	if reader != nil {
		s.cutAt = reader
		s.endStage()
	}
}

func (s *scheduler) chooseBitop(statement Statement) Plan {
	slot := slotmap.Slot(statement.Route.Keys[0])
	for source := range slotsOf(statement.Route.Keys) {
		if source == slot || !s.dirty[source] {
			continue
		}
		// That source has to be read in the middle of its own slot's batch.
		if !statement.Command.needsPlan(statement.Args) {
			return planAlgebra(statement, nil)
		}
		s.endStage()
		break
	}
	return Staged{statement, slot}
}

func (s *scheduler) batchFor(c *Command, slot int) *Batch {
	if slot == NoSlot && c.Class == ClassPubSub {
		// From any other node a message takes the cluster bus, where later ones can pass it.
		slot = PublishSlot
	}
	switch {
	case s.home != NoSlot && (slot == NoSlot || slot == s.home):
		return s.batchIn(s.open, s.home, 1)
	case slot == NoSlot || c.Class == ClassPubSub:
		// A message must not arrive before the writes that it announces.
		return s.batchIn(s.late, slot, lateRound)
	case s.written[slot]:
		return s.batchIn(s.open, slot, 1)
	}
	return s.batchIn(s.early, slot, 0)
}

func (s *scheduler) batchIn(batches map[int]*Batch, slot, round int) *Batch {
	if batches[slot] == nil {
		batches[slot] = &Batch{Slot: slot, round: round}
		s.batches = append(s.batches, batches[slot])
	}
	return batches[slot]
}

func (s *scheduler) put(batch *Batch, item Item, c *Command) {
	batch.Items = append(batch.Items, item)
	batch.Write = batch.Write || c.Write
	// Redis checks what these touch against the ACL only as they run.
	if item.Piece != Final && (c.Script || c.Unlisted || strings.HasPrefix(c.Name, "sort") || c.Name == "acl|whoami") {
		batch.AsCaller = true
	}
	if c.Write && c.Class != ClassPubSub && batch.round != lateRound {
		s.dirty[batch.Slot] = true
	}
}

// putFinal adds the piece that needs what the rounds before round have read.
func (s *scheduler) putFinal(i int, statement Statement, slot, round int) {
	if batch := s.open[slot]; batch != nil && batch.feeds && batch.round < round {
		delete(s.open, slot)
	}
	batch := s.batchIn(s.open, slot, round)
	batch.round, batch.Steps = max(batch.round, round), true
	s.put(batch, Item{i, Final}, statement.Command)
	for _, key := range statement.writtenKeys() {
		s.stage.Destinations = append(s.stage.Destinations, string(key))
	}
}

// addAlone places a statement that cannot join a MULTI.
func (s *scheduler) addAlone(i int, statement Statement) {
	c, slots := statement.Command, slotsOf(statement.Route.Keys)
	stale := len(slots) == 0 && len(s.dirty) > 0
	for slot := range slots {
		stale = stale || s.dirty[slot]
	}
	scripting := strings.HasPrefix(c.Name, "script|")
	switch {
	case c.Write:
		s.stage.After = append(s.stage.After, i)
		s.endStage()
		// Its own write would trip the WATCH of a later batch.
		for slot := range slots {
			delete(s.unguarded, slot)
		}
		if len(slots) == 0 {
			clear(s.unguarded)
		}
	case len(slots) == 0 && !scripting && !slices.Contains(keyspaceReads, c.Name):
		s.stage.After = append(s.stage.After, i)
	case stale || scripting && (s.watching || len(s.pinned) > 0):
		s.stage.After = append(s.stage.After, i)
		if len(slots) == 0 {
			s.pinned[NoSlot] = c
		}
		for slot := range slots {
			s.pinned[slot] = c
		}
	default:
		s.stage.Before = append(s.stage.Before, i)
	}
}

var keyspaceReads = []string{"dbsize", "keys", "randomkey", "scan"}
