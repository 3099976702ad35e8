package policy

import (
	"math/bits"
	"slices"
	"strings"
	"time"
)

// Settings is what a policy decides for one command.
type Settings struct {
	From         ReadFrom
	MaxLag       time.Duration
	Transactions Transactions
	MaxBitOffset uint64
}

// Policy is a compiled Spec. It is immutable, and safe for concurrent use.
type Policy struct {
	// base is the decision for a command that no rule matches.
	base  Explanation
	rules []rule

	usesReplicas  bool
	limitsOffsets bool
	shortestLag   time.Duration
}

// UsesReplicas reports whether any command can be read from a replica.
func (p *Policy) UsesReplicas() bool { return p.usesReplicas }

// LimitsOffsets reports whether any command has a maxBitOffset below Redis's own.
func (p *Policy) LimitsOffsets() bool { return p.limitsOffsets }

// ShortestLag is the least maxLag that any command can have.
func (p *Policy) ShortestLag() time.Duration { return p.shortestLag }

// Base returns the settings of a command that no rule matches.
func (p *Policy) Base() Settings { return p.base.Settings }

// Rules returns the number of rules.
func (p *Policy) Rules() int { return len(p.rules) }

// Commands lists the command names in the rules, in lower case.
func (p *Policy) Commands() (names []string) {
	for i := range p.rules {
		names = append(names, p.rules[i].commands...)
	}
	return names
}

// Decide returns the settings for a command, whose name is in lower case, and
// "client|list" for a subcommand. An empty user is "default". A rule that
// lists keys never matches a command without any. Decide does not allocate.
func (p *Policy) Decide(user, command string, keys [][]byte) Settings {
	if len(p.rules) == 0 {
		return p.Base()
	}
	return p.Explain(user, command, keys).Settings
}

// Explain is Decide, and also says where each setting came from.
func (p *Policy) Explain(user, command string, keys [][]byte) Explanation {
	if user == "" {
		user = "default"
	}
	var candidates uint64
	for i := range p.rules {
		if r := &p.rules[i]; r.coversCaller(user, command) && (len(keys) > 0 || r.keys == nil) {
			candidates |= 1 << i
		}
	}
	if candidates == 0 || len(keys) == 0 {
		return p.forKey(candidates, nil)
	}
	e := p.forKey(candidates, keys[0])
	for _, key := range keys[1:] {
		e.keepCautious(p.forKey(candidates, key))
	}
	return e
}

// forKey applies those of the candidate rules that match key.
func (p *Policy) forKey(candidates uint64, key []byte) Explanation {
	e := p.base
	for open := allSettings; candidates != 0 && open != 0; candidates &= candidates - 1 {
		i := bits.TrailingZeros64(candidates)
		r := &p.rules[i]
		if sets := r.sets & open; sets != 0 && r.coversKey(key) {
			e.take(&r.values, sets, firstRule+Source(i))
			open &^= sets
		}
	}
	return e
}

// settingSet is a set of the fields of Settings.
type settingSet uint8

const (
	setsFrom settingSet = 1 << iota
	setsMaxLag
	setsTransactions
	setsMaxBitOffset

	allSettings = setsFrom | setsMaxLag | setsTransactions | setsMaxBitOffset
)

// override holds the settings that a spec or a rule spells out.
type override struct {
	values Settings
	sets   settingSet
}

// boldness orders the modes from the most cautious, and is negative for an
// unknown one. Replica is last, because it alone can fail a read.
func (f ReadFrom) boldness() int {
	return slices.Index([]ReadFrom{Primary, Nearest, PreferReplica, Replica}, f)
}

// rule is a compiled Rule. A nil list matches anything.
type rule struct {
	override
	keys     []glob
	commands []string
	users    []string
}

func (r *rule) coversCaller(user, command string) bool {
	if r.users != nil && !slices.Contains(r.users, user) {
		return false
	}
	if r.commands == nil || slices.Contains(r.commands, command) {
		return true
	}
	parent, _, isSubcommand := strings.Cut(command, "|")
	return isSubcommand && slices.Contains(r.commands, parent)
}

func (r *rule) coversKey(key []byte) bool {
	for _, pattern := range r.keys {
		if pattern.matches(key) {
			return true
		}
	}
	return r.keys == nil
}

// laxity orders the values from the strictest, and is negative for an unknown one.
func (t Transactions) laxity() int { return slices.Index([]Transactions{Refuse, Atomic, Split}, t) }

// Stricter returns the value that applies where some keys have t, and others have other.
func (t Transactions) Stricter(other Transactions) Transactions {
	if other.laxity() < t.laxity() {
		return other
	}
	return t
}
