package policy

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
)

// The settings of a policy that says nothing, and the bounds of one that does.
const (
	DefaultReadFrom     = Primary
	DefaultMaxLag       = time.Second
	DefaultTransactions = Atomic
	DefaultMaxBitOffset = 1<<32 - 1

	// LeastMaxLag leaves time to sample a shard more than once within maxLag.
	LeastMaxLag = 50 * time.Millisecond
	// MaxRules lets one machine word hold a set of rules.
	MaxRules = 64
)

// These repeat the CRD's patterns, so that a file accepts what a resource does.
var (
	durationSyntax = regexp.MustCompile(`^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$`)
	commandSyntax  = regexp.MustCompile(`^[A-Za-z0-9_.:-]+(\|[A-Za-z0-9_.:-]+)?$`)
)

// FieldError reports a field that Compile cannot accept.
type FieldError struct {
	// Field is a path below the spec, such as "rules[0].reads.from".
	Field   string
	Problem string
}

func (e *FieldError) Error() string { return "spec." + e.Field + ": " + e.Problem }

func badField(field, format string, args ...any) error {
	return &FieldError{Field: field, Problem: fmt.Sprintf(format, args...)}
}

var defaultPolicy = &Policy{shortestLag: DefaultMaxLag, base: Explanation{Settings: Settings{
	From: DefaultReadFrom, MaxLag: DefaultMaxLag, Transactions: DefaultTransactions, MaxBitOffset: DefaultMaxBitOffset,
}}}

// Default returns the policy of an empty Spec.
func Default() *Policy { return defaultPolicy }

// Compile checks spec and prepares it for matching. Its error is a *FieldError.
// The Policy shares no memory with spec.
func Compile(spec Spec) (*Policy, error) {
	top, err := compileOverride("", spec.Reads, spec.CrossSlot, spec.Limits)
	if err != nil {
		return nil, err
	}
	if len(spec.Rules) > MaxRules {
		return nil, badField("rules", "has %d rules, and the most is %d; one rule can list many keys", len(spec.Rules), MaxRules)
	}
	p := &Policy{base: defaultPolicy.base}
	p.base.take(&top.values, top.sets, SourceSpec)
	p.shortestLag = p.Base().MaxLag
	p.note(p.Base(), allSettings)
	for i, written := range spec.Rules {
		r, err := compileRule(fmt.Sprintf("rules[%d]", i), written)
		if err != nil {
			return nil, err
		}
		p.rules = append(p.rules, r)
		p.note(r.values, r.sets)
	}
	return p, nil
}

// note records what the proxy must be ready for if these settings can apply.
func (p *Policy) note(s Settings, sets settingSet) {
	if sets&setsFrom != 0 && s.From != Primary {
		p.usesReplicas = true
	}
	if sets&setsMaxLag != 0 {
		p.shortestLag = min(p.shortestLag, s.MaxLag)
	}
	if sets&setsMaxBitOffset != 0 && s.MaxBitOffset < DefaultMaxBitOffset {
		p.limitsOffsets = true
	}
}

func compileRule(path string, written Rule) (rule, error) {
	o, err := compileOverride(path+".", written.Reads, written.CrossSlot, written.Limits)
	if err != nil {
		return rule{}, err
	}
	if o.sets == 0 {
		return rule{}, badField(path, "sets nothing; give it a setting under reads, crossSlot or limits")
	}
	m := written.Match
	if err := checkMatch(path+".match", m); err != nil {
		return rule{}, err
	}
	r := rule{override: o, users: slices.Clone(m.Users)}
	for _, command := range m.Commands {
		r.commands = append(r.commands, strings.ToLower(command))
	}
	for i, key := range m.Keys {
		pattern, err := compileGlob(key)
		if err != nil {
			return rule{}, badField(fmt.Sprintf("%s.match.keys[%d]", path, i), "%q %v", key, err)
		}
		r.keys = append(r.keys, pattern)
	}
	return r, nil
}

func checkMatch(path string, m Match) error {
	if m.Keys == nil && m.Commands == nil && m.Users == nil {
		return badField(path, "needs keys, commands or users; settings for every command go directly under spec")
	}
	names := []string{"keys", "commands", "users"}
	for i, list := range [][]string{m.Keys, m.Commands, m.Users} {
		if list != nil && len(list) == 0 {
			return badField(path+"."+names[i], "is empty; leave it out to match any")
		}
	}
	for i, command := range m.Commands {
		if !commandSyntax.MatchString(command) {
			return badField(fmt.Sprintf("%s.commands[%d]", path, i), "%q is not a command name such as BITCOUNT or OBJECT|ENCODING", command)
		}
	}
	if i := slices.Index(m.Users, ""); i >= 0 {
		return badField(fmt.Sprintf("%s.users[%d]", path, i), `is empty; a client that has not logged in is "default"`)
	}
	return nil
}

func compileOverride(path string, reads *Reads, crossSlot *CrossSlot, limits *Limits) (override, error) {
	var o override
	if reads != nil && reads.From != nil {
		if reads.From.boldness() < 0 {
			return o, badField(path+"reads.from", "%q is not Primary, PreferReplica, Replica or Nearest", *reads.From)
		}
		o.values.From = *reads.From
		o.sets |= setsFrom
	}
	if reads != nil && reads.MaxLag != nil {
		lag, err := time.ParseDuration(*reads.MaxLag)
		if err != nil || !durationSyntax.MatchString(*reads.MaxLag) {
			return o, badField(path+"reads.maxLag", "%q is not a duration such as 250ms or 5s", *reads.MaxLag)
		}
		if lag < LeastMaxLag {
			return o, badField(path+"reads.maxLag", "%v is below %v; for no lag at all, set from: Primary", lag, LeastMaxLag)
		}
		o.values.MaxLag = lag
		o.sets |= setsMaxLag
	}
	if crossSlot != nil && crossSlot.Transactions != nil {
		t := *crossSlot.Transactions
		if t.laxity() < 0 {
			return o, badField(path+"crossSlot.transactions", "%q is not Atomic, Split or Refuse", t)
		}
		o.values.Transactions = t
		o.sets |= setsTransactions
	}
	if limits != nil && limits.MaxBitOffset != nil {
		offset := *limits.MaxBitOffset
		if offset < 0 || offset > DefaultMaxBitOffset {
			return o, badField(path+"limits.maxBitOffset", "%d is not between 0 and %d", offset, int64(DefaultMaxBitOffset))
		}
		o.values.MaxBitOffset = uint64(offset)
		o.sets |= setsMaxBitOffset
	}
	return o, nil
}
