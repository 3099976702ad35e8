package planner

import (
	"strconv"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/slotmap"
)

// PlanBitmap plans BITOP or one of the commands below, and lists the Combines
// that need facts. The plan may be a Refusal.
func PlanBitmap(args resp.Args, staying Staying) (Plan, []*Combine) {
	switch {
	case resp.Is(args[0], "bitop"):
		plan, refusal := PlanBitop(args, staying)
		if refusal != "" {
			return refusal, nil
		}
		return plan, plan.Combines
	case resp.Is(args[0], "bitspan.count"):
		plan, refusal := PlanBitCount(args)
		if refusal != "" {
			return refusal, nil
		}
		return plan, plan.Combines
	case resp.Is(args[0], "bitspan.retention"):
		plan := PlanRetention(args)
		return plan, []*Combine{plan.Cohort, plan.Days}
	}
	plan, refusal := PlanBitScan(args)
	if refusal != "" {
		return refusal, nil
	}
	return plan, nil
}

// BitCount is BITSPAN.COUNT: the BITCOUNT of a BITOP that is never stored.
type BitCount struct{ Formula }

// PlanBitCount plans the arguments of BITSPAN.COUNT, or refuses them as BITOP would.
func PlanBitCount(args resp.Args) (plan *BitCount, refusal Refusal) {
	formula, refusal := planFormula(args[1], args[2:], func(Source) bool { return false })
	if refusal != "" {
		return nil, refusal
	}
	return &BitCount{formula}, ""
}

// Describe implements Plan.
func (p *BitCount) Describe() Step {
	return p.withTraffic(Step{Text: "Count", Slot: NoSlot, Inputs: []Plan{&p.Formula}})
}

func (f *Formula) withTraffic(step Step) Step {
	if moved, known := f.fetched(); known {
		step.Notes = append(step.Notes, "moves="+Size(moved))
	}
	return step
}

// Retention is BITSPAN.RETENTION. The cohort is held, and each day streams past it.
type Retention struct {
	Cohort *Combine
	// Days has each key but the cohort's once. They are counted apart, never combined.
	Days *Combine
	// Order gives, for each element of the reply, a position in Days, or -1 for the cohort.
	Order []int
}

// PlanRetention plans the arguments of BITSPAN.RETENTION.
func PlanRetention(args resp.Args) *Retention {
	source := func(key []byte) Source { return Source{Key: key, Slot: slotmap.Slot(key)} }
	plan := &Retention{Cohort: &Combine{Op: "OR", Sources: []Source{source(args[1])}}, Days: &Combine{}}
	places := map[string]int{string(args[1]): -1}
	for _, key := range args[1:] {
		place, repeated := places[string(key)]
		if !repeated {
			place = len(plan.Days.Sources)
			places[string(key)] = place
			plan.Days.Sources = append(plan.Days.Sources, source(key))
		}
		plan.Order = append(plan.Order, place)
	}
	return plan
}

// Describe implements Plan.
func (p *Retention) Describe() Step {
	both := Formula{Combines: []*Combine{p.Cohort, p.Days}}
	return both.withTraffic(Step{Text: "Retention", Slot: NoSlot, Inputs: []Plan{
		Step{Text: "Count", Slot: NoSlot, Inputs: p.Cohort.Describe().Inputs},
		Step{Text: "Count the AND with each", Slot: NoSlot, Inputs: p.Days.Describe().Inputs},
	}})
}

const (
	// DefaultBitPage is the number of offsets that BITSPAN.SCAN returns without COUNT.
	DefaultBitPage = 1000
	// MaxBitPage is the most that it returns, whatever COUNT says.
	MaxBitPage = 100_000
	// pastAnyBitmap keeps a made-up cursor from overflowing.
	pastAnyBitmap = 1 << 60
)

// BitScan is BITSPAN.SCAN. Its cursor is the first offset not yet looked at.
type BitScan struct {
	Source
	From int64
	Page int
}

// PlanBitScan plans the arguments of BITSPAN.SCAN, or refuses them as SCAN would.
func PlanBitScan(args resp.Args) (plan *BitScan, refusal Refusal) {
	cursor, err := strconv.ParseUint(string(args[2]), 10, 64)
	if err != nil {
		return nil, "ERR invalid cursor"
	}
	plan = &BitScan{Source{Key: args[1], Slot: slotmap.Slot(args[1])}, int64(min(cursor, pastAnyBitmap)), DefaultBitPage}
	for options := args[3:]; len(options) > 0; options = options[2:] {
		if len(options) < 2 || !resp.Is(options[0], "count") {
			return nil, syntaxError
		}
		page, err := strconv.ParseInt(string(options[1]), 10, 64)
		if err != nil {
			return nil, "ERR value is not an integer or out of range"
		}
		if page < 1 {
			return nil, syntaxError
		}
		plan.Page = int(min(page, MaxBitPage))
	}
	return plan, ""
}

// Describe implements Plan.
func (p *BitScan) Describe() Step {
	step := p.step("Scan bits of")
	step.Notes = []string{"from=" + strconv.FormatInt(p.From, 10), "count=" + strconv.Itoa(p.Page)}
	return step
}
