package policy

import "fmt"

// Source is the place in a policy that gave a setting its value.
type Source uint8

const (
	// SourceDefault means that the policy is silent.
	SourceDefault Source = iota
	// SourceSpec is the policy's top level.
	SourceSpec
	firstRule
)

// String returns "default", "spec", or a rule such as "rules[2]".
func (s Source) String() string {
	switch s {
	case SourceDefault:
		return "default"
	case SourceSpec:
		return "spec"
	}
	return fmt.Sprintf("rules[%d]", s-firstRule)
}

// Sources holds the Source of each field of Settings.
type Sources struct {
	From, MaxLag, Transactions, MaxBitOffset Source
}

// Explanation is a decision together with the rules behind it.
type Explanation struct {
	Settings Settings
	Sources  Sources
}

// Lines describes each setting, as in "reads.from=Replica (rules[0])".
func (e Explanation) Lines() []string {
	return []string{
		fmt.Sprintf("reads.from=%s (%s)", e.Settings.From, e.Sources.From),
		fmt.Sprintf("reads.maxLag=%s (%s)", e.Settings.MaxLag, e.Sources.MaxLag),
		fmt.Sprintf("crossSlot.transactions=%s (%s)", e.Settings.Transactions, e.Sources.Transactions),
		fmt.Sprintf("limits.maxBitOffset=%d (%s)", e.Settings.MaxBitOffset, e.Sources.MaxBitOffset),
	}
}

// take copies some settings, and notes their source.
func (e *Explanation) take(from *Settings, sets settingSet, source Source) {
	if sets&setsFrom != 0 {
		e.Settings.From, e.Sources.From = from.From, source
	}
	if sets&setsMaxLag != 0 {
		e.Settings.MaxLag, e.Sources.MaxLag = from.MaxLag, source
	}
	if sets&setsTransactions != 0 {
		e.Settings.Transactions, e.Sources.Transactions = from.Transactions, source
	}
	if sets&setsMaxBitOffset != 0 {
		e.Settings.MaxBitOffset, e.Sources.MaxBitOffset = from.MaxBitOffset, source
	}
}

// keepCautious takes each setting in which other is the more cautious.
func (e *Explanation) keepCautious(other Explanation) {
	have, next := &e.Settings, &other.Settings
	if next.From.boldness() < have.From.boldness() {
		have.From, e.Sources.From = next.From, other.Sources.From
	}
	if next.MaxLag < have.MaxLag {
		have.MaxLag, e.Sources.MaxLag = next.MaxLag, other.Sources.MaxLag
	}
	if next.Transactions.laxity() < have.Transactions.laxity() {
		have.Transactions, e.Sources.Transactions = next.Transactions, other.Sources.Transactions
	}
	if next.MaxBitOffset < have.MaxBitOffset {
		have.MaxBitOffset, e.Sources.MaxBitOffset = next.MaxBitOffset, other.Sources.MaxBitOffset
	}
}
