package table

// Mode is what a claim's owner does with a key. Package hold describes each.
type Mode uint8

// The modes.
const (
	Get Mode = iota
	Put
	Read
	Commit
	Exclusive
	// Recover is on the abandoned records of a slot. It conflicts only with itself.
	Recover
)

// Strong reports whether the mode keeps plain commands back.
func (m Mode) Strong() bool { return m >= Read && m != Recover }

// Local reports whether a claim needs no other proxy's agreement.
func (m Mode) Local() bool { return m < Read }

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

// A class is a mode of this proxy, or one of three for the claims of other proxies.
type class uint8

const (
	foreignRead = class(Recover) + 1 + iota
	foreignWrite
	foreignRecover
	classes
)

// conflicts has, for each class, a bit for each class that it excludes. Other proxies' claims never exclude each other
// here: their owners see to that.
var conflicts = [classes]uint16{
	Get:            1<<Commit | 1<<Exclusive | 1<<foreignWrite,
	Put:            1<<Read | 1<<Commit | 1<<Exclusive | 1<<foreignRead | 1<<foreignWrite,
	Read:           1<<Put | 1<<Commit | 1<<Exclusive | 1<<foreignWrite,
	Commit:         1<<Get | 1<<Put | 1<<Read | 1<<Exclusive | 1<<foreignRead | 1<<foreignWrite,
	Exclusive:      1<<Get | 1<<Put | 1<<Read | 1<<Commit | 1<<Exclusive | 1<<foreignRead | 1<<foreignWrite,
	Recover:        1<<Recover | 1<<foreignRecover,
	foreignRead:    1<<Put | 1<<Commit | 1<<Exclusive,
	foreignWrite:   1<<Get | 1<<Put | 1<<Read | 1<<Commit | 1<<Exclusive,
	foreignRecover: 1 << Recover,
}

func classOf(mode Mode, foreign bool) class {
	switch {
	case !foreign:
		return class(mode)
	case mode == Read:
		return foreignRead
	case mode == Recover:
		return foreignRecover
	default:
		return foreignWrite
	}
}

// Rank puts an entry ahead of all those of a higher rank that have not been granted.
type Rank int8

// The ranks.
const (
	// Running is for a hold that is in force already, whether or not this proxy agreed.
	Running Rank = iota - 2
	// Growing is for what a granted hold adds.
	Growing
	Ordinary
)

// Stamp is an entry's place in line. Every proxy orders stamps alike, so no two entries wait for each other.
type Stamp struct {
	Rank Rank
	// Time is a logical clock's.
	Time uint64
	// Proxy is the owner, and Serial its number for the entry.
	Proxy, Serial uint64
}

func (s *Stamp) before(other *Stamp) bool {
	switch {
	case s.Rank != other.Rank:
		return s.Rank < other.Rank
	case s.Time != other.Time:
		return s.Time < other.Time
	case s.Proxy != other.Proxy:
		return s.Proxy < other.Proxy
	default:
		return s.Serial < other.Serial
	}
}
