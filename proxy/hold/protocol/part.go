package protocol

import (
	"time"

	"github.com/bitspan/bitspan/internal/resp"
)

// Part is what a transaction does in one slot.
type Part struct {
	Slot int
	// Wire is so many commands, encoded.
	Wire     []byte
	Commands int
	// Temporary are keys that are stored with the part's record and removed with it. Recovery knows only their names.
	Temporary []Field
	// Replies is set by the time the transaction is reported.
	Replies []resp.Value
	Write   bool

	// recorded says that the slot gets a record, and stored that it may have one now.
	recorded, stored bool
	// applied says that recovery found the record done.
	applied bool
	// out says that a request for the part has yet to be answered, and at is the node that has it.
	out bool
	// manyKeys says that a batch's part has more keys than key, which a migration could separate.
	manyKeys bool
	key      uint64
	at       *node
	txn      *Txn
	// behind is the next part in the slot's lane.
	behind *Part
	// next is another part that a batch's record has. In a member, it is the batch's part that has this one's commands, from
	// firstReply on.
	next       *Part
	firstReply int
	// doubt is an Apply whose link was lost. It may still run, until that link is known to be dead.
	doubt *Request
}

// Txn is the transaction that the part belongs to.
func (p *Part) Txn() *Txn { return p.txn }

// Name is the name of the part's record, or empty if it has none.
func (p *Part) Name() string {
	if !p.recorded {
		return ""
	}
	return p.txn.record.name
}

// AppendRecord appends the record that Prepare stores.
func (p *Part) AppendRecord(b []byte) []byte {
	r, count := &p.txn.record, 0
	for each := p; each != nil; each = each.next {
		count++
	}
	b = r.appendHead(b, r.kind, p.txn.repeats || p.Slot == r.slots[0], count)
	for each := p; each != nil; each = each.next {
		b = appendPart(b, each)
	}
	return appendNames(b, p.Temporary)
}

// Repeats reports whether the part belongs to a transaction that recovery may run again.
func (p *Part) Repeats() bool { return p.txn.repeats }

// Marked is the name of the record that Apply marks done, or empty.
func (p *Part) Marked() string {
	if p.txn.repeats {
		return ""
	}
	return p.Name()
}

// AppendMark appends the record that Apply stores.
func (p *Part) AppendMark(b []byte) []byte {
	r := &p.txn.record
	return appendNames(r.appendHead(b, done, p.Slot == r.slots[0], 0), p.Temporary)
}

// Replaces is the name of the record that Apply removes, or empty.
func (p *Part) Replaces() string {
	if !p.recorded {
		return ""
	}
	return p.txn.record.replaces
}

func (p *Part) size() (n int) {
	for each := p; each != nil; each = each.next {
		n += len(each.Wire)
	}
	for _, key := range p.Temporary {
		n += len(key.Value)
	}
	return n
}

// wanted reports whether a request that has not been sent is still of use.
func (p *Part) wanted(op Op) bool {
	return p.txn.phase == [...]phase{Prepare: preparing, Apply: applying, Remove: removing}[op]
}

// insists reports whether to send the part again after a refusal.
func (p *Part) insists(op Op, force bool, now time.Duration) bool {
	t := p.txn
	if op == Prepare {
		return t.record.replaces != "" || force && (t.AtMaxmemory || !p.recorded)
	}
	return force || !t.recovered || now-t.since < stallAfter
}
