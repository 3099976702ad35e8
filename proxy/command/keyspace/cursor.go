package keyspace

import (
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	slotBits = 14
	sealBits = 20
	// The fields of a cursor, from its low end. They have 53 bits in all, since some clients keep it in a double.
	targetShift = slotBits
	sealShift   = targetShift + 1
	placeShift  = sealShift + sealBits
	placeBits   = 53 - placeShift
)

// cursor is the whole state of a scan, so any proxy can carry it on. A scan goes through the slots in order.
type cursor struct {
	// slot is the first one that is not done.
	slot int
	// atTarget says that the slot is migrating and its source is done. Keys move only from source to target, so this
	// order misses none.
	atTarget bool
	// place is a position in a node's hash table, and seal says which table. Under another seal, the place is void.
	place, seal uint64
}

func decodeCursor(n uint64) cursor {
	return cursor{
		slot: int(n % slotmap.Slots), atTarget: n>>targetShift&1 == 1,
		seal: n >> sealShift & (1<<sealBits - 1), place: n >> placeShift,
	}
}

func (c cursor) done() bool { return c.slot == slotmap.Slots }

// rounded is the last cursor up to c that can be encoded. A node counts its places with their bits reversed, so
// dropping the high ones goes back a little, and skips nothing.
func (c cursor) rounded() cursor {
	c.place &= 1<<placeBits - 1
	return c
}

func (c cursor) samePlace(other cursor) bool {
	return c.slot == other.slot && c.atTarget == other.atTarget && c.place == other.rounded().place
}

func (c cursor) encode() uint64 {
	if c.done() {
		return 0
	}
	n := uint64(c.slot) | c.seal<<sealShift | c.rounded().place<<placeShift
	if c.atTarget {
		n |= 1 << targetShift
	}
	return n
}

// node is what a scan needs to know of a server.
type node struct {
	slotmap.NodeLine
	// runID differs for each process, as the order of its hash tables does.
	runID string
	// bySlot says that it has a table for each slot, and the slot in the low bits of its own cursors.
	bySlot bool
}

// describe asks a node for what readNode reads.
var describe = []resp.Args{resp.Command("INFO", "server"), resp.Command("CLUSTER", "NODES")}

func readNode(replies []resp.Value) (*node, error) {
	info := replies[0].Text()
	atLeast := func(field string, version ...int) bool {
		return slices.Compare(nodes.Version(nodes.InfoField(info, field)), version) >= 0
	}
	self, err := slotmap.ParseSelf(replies[1].Text())
	return &node{NodeLine: self, runID: nodes.InfoField(info, "run_id"), bySlot: atLeast("redis_version", 7, 4) || atLeast("valkey_version", 8)}, err
}

// stretch is a run of slots that one node's SCAN covers. It is comparable.
type stretch struct {
	slotmap.Range
	runID            string
	bySlot, atTarget bool
	// migratingTo is the node that has to be scanned next, for the same slot.
	migratingTo string
}

// stretchAt is what n can scan from the cursor on. It is not ok if the node has nothing to do with that slot.
func (n *node) stretchAt(c cursor) (s stretch, ok bool) {
	s = stretch{Range: slotmap.Range{First: c.slot, Last: c.slot}, runID: n.runID, bySlot: n.bySlot, atTarget: c.atTarget}
	if c.atTarget {
		return s, n.Importing[c.slot] != ""
	}
	for _, r := range n.Ranges {
		if c.slot < r.First || c.slot > r.Last {
			continue
		}
		s.migratingTo = n.Migrating[c.slot]
		if s.migratingTo == "" {
			s.Last = r.Last
			for slot := range n.Migrating {
				if slot > c.slot {
					s.Last = min(s.Last, slot-1)
				}
			}
		}
		return s, true
	}
	return stretch{}, false
}

// seal names the table that a place belongs to. Where one table has all slots, the place is only good for the slots
// that the node has had all along.
func (s stretch) seal() uint64 {
	hash := fnv.New64a()
	_, _ = fmt.Fprint(hash, s.runID, s.atTarget)
	if !s.bySlot {
		_, _ = fmt.Fprint(hash, s.Last)
	}
	return hash.Sum64() >> 16 & (1<<sealBits - 1)
}

// resumes reports whether the cursor's place, if it has one, is still good.
func (s stretch) resumes(c cursor) bool { return c.place == 0 || c.seal == s.seal() }

// nodeCursor is what to send the node.
func (s stretch) nodeCursor(c cursor) uint64 {
	if !s.resumes(c) {
		c.place = 0
	}
	if s.bySlot {
		return c.place<<slotBits | uint64(c.slot)
	}
	return c.place
}

// after is the cursor that follows the node's, and whether that has left the stretch.
func (s stretch) after(nodeCursor uint64) (next cursor, left bool) {
	next = cursor{slot: s.First, atTarget: s.atTarget, place: nodeCursor, seal: s.seal()}
	if s.bySlot {
		next.slot, next.place = int(nodeCursor%slotmap.Slots), nodeCursor>>slotBits
	}
	switch {
	case nodeCursor != 0 && next.slot <= s.Last:
		return next, false
	case s.migratingTo != "":
		return cursor{slot: s.First, atTarget: true}, true
	default:
		return cursor{slot: s.Last + 1}, true
	}
}
