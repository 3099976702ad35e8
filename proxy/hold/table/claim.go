package table

import "cmp"

// Mode is what a claim's owner does with a key. Package hold describes each.
type Mode uint8

// The modes.
const (
	Get Mode = iota
	Put
	Read
	Commit
	Exclusive
)

// Strong reports whether the mode keeps plain commands back, so that other proxies must agree to it.
func (m Mode) Strong() bool { return m >= Read }

// Scope is how many keys a claim covers.
type Scope uint8

// The scopes.
const (
	OneKey Scope = iota
	WholeSlot
	Keyspace
)

// Claim is a claim on the keys with one hash. Keys that share a hash only wait for each other.
type Claim struct {
	Hash  uint64
	Slot  uint16
	Scope Scope
	Mode  Mode
}

func (c Claim) overlaps(other Claim) bool {
	switch max(c.Scope, other.Scope) {
	case OneKey:
		return c.Hash == other.Hash
	case WholeSlot:
		return c.Slot == other.Slot
	default:
		return true
	}
}

// A class is a mode of this proxy, or one of two for the claims of other proxies.
type class uint8

const (
	foreignRead = class(Exclusive) + 1 + iota
	foreignWrite
	classes
)

// conflicts has, for each class, a bit for each class that it excludes. Other proxies' claims never exclude each other
// here: their owners see to that.
var conflicts = [classes]uint8{
	Get:          1<<Commit | 1<<Exclusive | 1<<foreignWrite,
	Put:          1<<Read | 1<<Commit | 1<<Exclusive | 1<<foreignRead | 1<<foreignWrite,
	Read:         1<<Put | 1<<Commit | 1<<Exclusive | 1<<foreignWrite,
	Commit:       1<<Get | 1<<Put | 1<<Read | 1<<Exclusive | 1<<foreignRead | 1<<foreignWrite,
	Exclusive:    1<<classes - 1,
	foreignRead:  1<<Put | 1<<Commit | 1<<Exclusive,
	foreignWrite: 1<<Get | 1<<Put | 1<<Read | 1<<Commit | 1<<Exclusive,
}

func classOf(mode Mode, foreign bool) class {
	switch {
	case !foreign:
		return class(mode)
	case mode == Read:
		return foreignRead
	default:
		return foreignWrite
	}
}

// Stamp is an entry's place in line. Every proxy orders stamps alike, so no two entries wait for each other.
type Stamp struct {
	// Time is a logical clock's. Zero is ahead of all that has not been granted.
	Time uint64
	// Proxy is the owner, and Serial its number for the entry.
	Proxy, Serial uint64
}

// Compare orders stamps.
func (s Stamp) Compare(other Stamp) int {
	if s.Time != other.Time {
		return cmp.Compare(s.Time, other.Time)
	}
	return cmp.Or(cmp.Compare(s.Proxy, other.Proxy), cmp.Compare(s.Serial, other.Serial))
}
