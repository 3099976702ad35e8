package query

import (
	"strconv"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/slotmap"
)

// Describe gives the lines of BITSPAN.EXPLAIN.
func (q *Query) Describe() planner.Step {
	d := describer{Query: q, shown: map[int]bool{}}
	all, moved := local("Query"), q.fetched()
	for i := range q.Actions {
		a := &q.Actions[i]
		step := local("Count")
		switch a.Verb {
		case Store:
			step = keyStep("Store", a.Destination)
			moved += q.longest()
		case Scan:
			step = a.Page.describe(local("Scan bits"))
		case Count:
		}
		step.Inputs = []planner.Step{d.expression(a.Expr)}
		all.Inputs = append(all.Inputs, step)
	}
	if len(all.Inputs) == 1 {
		all = all.Inputs[0]
	}
	return q.withTraffic(all, moved)
}

// Describe gives the lines of BITSPAN.EXPLAIN.
func (p *Bitop) Describe() planner.Step {
	if !p.OnShard() {
		return p.Query.Describe()
	}
	d, combine := describer{Query: &p.Query, shown: map[int]bool{}}, local("Combine "+p.op+" on the shard")
	for _, operand := range p.operands {
		if operand.stays {
			combine.Inputs = append(combine.Inputs, keyStep("Use", operand.key))
		} else {
			combine.Inputs = append(combine.Inputs, d.expression(bitmap.Expr{N: operand.fold}))
		}
	}
	store, moved := keyStep("Store", p.Destination), p.fetched()
	for i := range p.Folds {
		moved += int64(p.Folds[i].Planes) * p.Folds[i].longest()
	}
	store.Inputs = []planner.Step{combine}
	return p.withTraffic(store, moved)
}

// Describe gives the lines of BITSPAN.EXPLAIN.
func (p *Retention) Describe() planner.Step {
	all := local("Retention", local("Count", p.reads(&p.Folds[0])...), local("Count the AND with each", p.reads(&p.Folds[1])...))
	return p.withTraffic(all, p.fetched())
}

// Describe gives the line of BITSPAN.EXPLAIN.
func (p *KeyScan) Describe() planner.Step { return p.Page.describe(keyStep("Scan bits of", p.Keys[0])) }

// describe adds the page to a scan's line.
func (p Page) describe(step planner.Step) planner.Step {
	step.Notes = []string{"from=" + strconv.FormatInt(p.From, 10), "count=" + strconv.Itoa(p.Count)}
	if p.IDs != nil {
		step.Notes = append(step.Notes, "ids="+planner.Show(p.IDs))
	}
	return step
}

// describer shows the reads of each fold once.
type describer struct {
	*Query
	shown map[int]bool
}

func (d describer) expression(e bitmap.Expr) planner.Step {
	if e.Op != bitmap.Input {
		step := local("Combine " + string(e.Op))
		if e.Op == bitmap.AtLeast || e.Op == bitmap.Exactly {
			step.Text += " " + strconv.Itoa(e.N)
		}
		for _, operand := range e.Operands {
			step.Inputs = append(step.Inputs, d.expression(operand))
		}
		return step
	}
	f, again := &d.Folds[e.N], d.shown[e.N]
	d.shown[e.N] = true
	switch {
	case again && len(f.Terms) == 1:
		return d.term("Reuse", f.Terms[0])
	case again:
		return planner.Step{Text: "Reuse " + string(f.Op), Slot: planner.NoSlot, Notes: []string{"sources=" + strconv.Itoa(len(f.Terms))}}
	case len(f.Terms) == 1 && f.Kind == union:
		return d.reads(f)[0]
	}
	return local("Combine "+string(f.Op), d.reads(f)...)
}

func (q *Query) reads(f *Fold) (steps []planner.Step) {
	if f.Reads == nil {
		for _, term := range f.Terms {
			steps = append(steps, q.term("Fetch", term))
		}
	}
	for _, read := range f.Reads {
		first := f.Terms[read.Terms[0]]
		step := q.term("Fetch", first)
		switch {
		case read.Way == Pushdown:
			step = planner.Step{Text: "Pushdown " + string(f.Op), Slot: step.Slot}
		case len(read.Terms) > 1:
			step = planner.Step{Text: "Cached " + string(f.Op), Slot: planner.NoSlot, Notes: []string{"sources=" + strconv.Itoa(len(read.Terms))}}
		case read.Way == Cached:
			step = q.term("Cached", first)
		}
		for _, i := range read.Terms {
			if len(read.Terms) > 1 {
				step.Inputs = append(step.Inputs, q.term("Use", f.Terms[i]))
			}
		}
		step.Notes = append(step.Notes, "bytes="+planner.Size(read.Size))
		steps = append(steps, step)
	}
	return steps
}

func (q *Query) term(verb string, term Term) planner.Step {
	step := keyStep(verb, q.Sources[term.Source].Key)
	if term.Times > 1 {
		step.Notes = []string{"times=" + strconv.Itoa(term.Times)}
	}
	return step
}

// fetched is the number of bytes expected to come from the shards. A source that several folds need comes once.
func (q *Query) fetched() (total int64) {
	counted := map[int]bool{}
	for _, f := range q.Folds {
		for _, read := range f.Reads {
			if source := f.Terms[read.Terms[0]].Source; read.Way != Cached && !counted[source] {
				total, counted[source] = total+read.Size, true
			}
		}
	}
	return total
}

func (f *Fold) longest() (size int64) {
	for _, read := range f.Reads {
		size = max(size, read.Size)
	}
	return size
}

func (q *Query) longest() (size int64) {
	for i := range q.Folds {
		size = max(size, q.Folds[i].longest())
	}
	return size
}

func (q *Query) withTraffic(step planner.Step, moved int64) planner.Step {
	if len(q.Folds) > 0 && q.Folds[0].Reads != nil {
		step.Notes = append(step.Notes, "moves="+planner.Size(moved))
	}
	return step
}

func local(text string, inputs ...planner.Step) planner.Step {
	return planner.Step{Text: text, Slot: planner.NoSlot, Inputs: inputs}
}

func keyStep(verb string, key []byte) planner.Step {
	return planner.Step{Text: verb + " " + planner.Show(key), Slot: slotmap.Slot(key)}
}
