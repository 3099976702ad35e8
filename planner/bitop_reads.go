package planner

import (
	"slices"
	"strconv"
)

const (
	// pushdownSaving is the least traffic that combining on a shard must save.
	// It costs the shard a write, which its replicas repeat.
	pushdownSaving = 1 << 20
	// keptInputs is the fewest values whose combination is worth its memory.
	keptInputs = 3
)

// Way is how the value of one or more sources reaches a Combine.
type Way uint8

const (
	// Inline is a source so small that it came when its size was asked for.
	Inline Way = iota
	// Fetch is a GET.
	Fetch
	// Pushdown combines sources of one slot on their shard, and fetches the result.
	Pushdown
	// Cached is the cache's copy of a source, or its combination of several.
	Cached
)

// SourceFacts is what is known about a source just before it is read.
type SourceFacts struct {
	Size   int64
	Inline bool
	// Steady says that it has not changed since an earlier command read it.
	Steady bool
	// Cached is 0, or a number shared by the sources of one cached value.
	Cached int
}

// Read brings one value to a Combine.
type Read struct {
	Way Way
	// Sources are positions in the Combine's.
	Sources []int
	// Size is the length of the value.
	Size int64
	// Keep puts it in the combination of steady sources that the cache is to keep.
	Keep bool
}

// Moved is the number of bytes that the read takes from a shard.
func (r Read) Moved() int64 {
	if r.Way == Cached {
		return 0
	}
	return r.Size
}

// ChooseReads sets Reads, from one fact for each source. Only a command that may
// write can push work down, because a shard combines into a temporary key.
func (c *Combine) ChooseReads(facts []SourceFacts, mayWrite bool) {
	// Steady and changing sources never share a pushdown, so that the former can be kept.
	type group struct {
		cached, slot int
		steady       bool
	}
	var reads []Read
	groups := map[group]int{}
	for i, fact := range facts {
		source := c.Sources[i]
		read := Read{Way: Fetch, Sources: []int{i}, Size: fact.Size, Keep: fact.Steady && !source.Twice}
		g := group{slot: source.Slot, steady: fact.Steady}
		switch {
		case fact.Inline:
			read.Way, read.Keep = Inline, false
		case fact.Cached != 0:
			read.Way, g = Cached, group{cached: fact.Cached}
		case mayWrite && c.Op != "ONE" && !source.Twice:
			read.Way = Pushdown
		}
		if read.Way == Cached || read.Way == Pushdown {
			if at, found := groups[g]; found {
				reads[at].Sources = append(reads[at].Sources, i)
				reads[at].Size = max(reads[at].Size, fact.Size)
				continue
			}
			groups[g] = len(reads)
		}
		reads = append(reads, read)
	}

	c.Reads = make([]Read, 0, len(reads))
	for _, read := range reads {
		c.Reads = appendWorthwhile(c.Reads, read, facts)
	}
	if !worthKeeping(c.Reads) {
		for i := range c.Reads {
			c.Reads[i].Keep = false
		}
	}
}

// appendWorthwhile turns a pushdown that saves too little into fetches.
func appendWorthwhile(reads []Read, read Read, facts []SourceFacts) []Read {
	saving := -read.Size
	for _, i := range read.Sources {
		saving += facts[i].Size
	}
	if read.Way != Pushdown || saving >= pushdownSaving {
		return append(reads, read)
	}
	for _, i := range read.Sources {
		reads = append(reads, Read{Way: Fetch, Sources: []int{i}, Size: facts[i].Size, Keep: read.Keep})
	}
	return reads
}

func worthKeeping(reads []Read) bool {
	kept := slices.DeleteFunc(slices.Clone(reads), func(r Read) bool { return !r.Keep })
	return len(kept) >= keptInputs || slices.ContainsFunc(kept, func(r Read) bool { return r.Way == Pushdown })
}

// Describe implements Plan.
func (c *Combine) Describe() Step {
	step := Step{Text: "Combine " + c.Op, Slot: NoSlot}
	if c.Reads == nil {
		for _, source := range c.Sources {
			step.Inputs = append(step.Inputs, source.step("Fetch"))
		}
	}
	for _, read := range c.Reads {
		step.Inputs = append(step.Inputs, c.describeRead(read))
	}
	return step
}

func (c *Combine) describeRead(read Read) Step {
	first := c.Sources[read.Sources[0]]
	var step Step
	switch {
	case read.Way == Pushdown:
		step = Step{Text: "Pushdown " + c.Op, Slot: first.Slot}
	case len(read.Sources) > 1:
		step = Step{Text: "Cached " + c.Op, Slot: NoSlot, Notes: []string{"sources=" + strconv.Itoa(len(read.Sources))}}
	case read.Way == Cached:
		step = first.step("Cached")
	default:
		step = first.step("Fetch")
	}
	if len(read.Sources) > 1 {
		for _, i := range read.Sources {
			step.Inputs = append(step.Inputs, c.Sources[i].step("Use"))
		}
	}
	step.Notes = append(step.Notes, "bytes="+Size(read.Size))
	return step
}

func (s Source) step(verb string) Step {
	step := keyStep(verb, s.Key)
	if s.Twice {
		step.Notes = []string{"twice"}
	}
	return step
}
