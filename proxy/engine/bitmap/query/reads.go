package query

import (
	"slices"

	"github.com/bitspan/bitspan/internal/bitmap"
)

const (
	// pushdownSaving is the least traffic that combining on a shard must save.
	// It costs the shard a write, which its replicas repeat.
	pushdownSaving = 1 << 20
	// keptInputs is the fewest values whose combination is worth its memory.
	keptInputs = 3
)

// Way is how the value of one or more sources reaches a Fold.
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

// Facts is what is known about a source just before it is read.
type Facts struct {
	Size   int64
	Inline bool
	// Steady says that it has not changed since an earlier command read it.
	Steady bool
	// Cached is 0, or a number shared by the sources of one cached value.
	Cached int
}

// Read brings one value to a Fold.
type Read struct {
	Way Way
	// Terms are positions in the Fold's.
	Terms []int
	// Size is the length of the value.
	Size int64
	// Keep puts it in the combination of steady sources that the cache is to keep.
	Keep bool
}

// ChooseReads sets a fold's Reads, from the facts about each term. Only a command
// that may write can push work down, because a shard combines into a temporary key.
func (q *Query) ChooseReads(f *Fold, facts []Facts, mayWrite bool) {
	// Steady and changing sources never share a pushdown, so that the former can be kept.
	type group struct {
		cached, slot int
		steady       bool
	}
	var reads []Read
	groups := map[group]int{}
	for i, fact := range facts {
		term := f.Terms[i]
		source := q.Sources[term.Source]
		read := Read{Way: Fetch, Terms: []int{i}, Size: fact.Size, Keep: fact.Steady && term.Times == 1}
		g := group{slot: source.Slot, steady: fact.Steady}
		switch {
		case fact.Inline:
			read.Way, read.Keep = Inline, false
		case fact.Cached != 0:
			read.Way, g = Cached, group{cached: fact.Cached}
		case mayWrite && f.Op != bitmap.Sum && term.Times == 1 && source.folds == 1:
			read.Way = Pushdown
		}
		if read.Way == Cached || read.Way == Pushdown {
			if at, found := groups[g]; found {
				reads[at].Terms = append(reads[at].Terms, i)
				reads[at].Size = max(reads[at].Size, fact.Size)
				continue
			}
			groups[g] = len(reads)
		}
		reads = append(reads, read)
	}

	f.Reads = make([]Read, 0, len(reads))
	for _, read := range reads {
		f.Reads = appendWorthwhile(f.Reads, read, facts)
	}
	if !worthKeeping(f.Reads) {
		for i := range f.Reads {
			f.Reads[i].Keep = false
		}
	}
}

// appendWorthwhile turns a pushdown that saves too little into fetches.
func appendWorthwhile(reads []Read, read Read, facts []Facts) []Read {
	saving := -read.Size
	for _, i := range read.Terms {
		saving += facts[i].Size
	}
	if read.Way != Pushdown || saving >= pushdownSaving {
		return append(reads, read)
	}
	for _, i := range read.Terms {
		reads = append(reads, Read{Way: Fetch, Terms: []int{i}, Size: facts[i].Size, Keep: read.Keep})
	}
	return reads
}

func worthKeeping(reads []Read) bool {
	kept := slices.DeleteFunc(slices.Clone(reads), func(r Read) bool { return !r.Keep })
	return len(kept) >= keptInputs || slices.ContainsFunc(kept, func(r Read) bool { return r.Way == Pushdown })
}
