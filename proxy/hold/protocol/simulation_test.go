package protocol

import (
	"errors"
	"flag"
	"runtime/debug"
	"slices"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

var (
	histories = flag.Uint64("histories", map[bool]uint64{false: 2000, true: 250}[harness.Race], "how many random histories to run")
	firstSeed = flag.Uint64("seed", 0, "the seed of the first history; with -histories 1, its steps are printed")
)

// history is what the nodes ran, and what the clients were told.
type history struct {
	ops      []*op
	attempts []*attempt
	log      [simKeys][]access
}

type access struct {
	*attempt
	write bool
	at    time.Duration
	// taken says that the reply reached the plan.
	taken bool
}

func TestEveryHistoryIsStrictlySerializable(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	var (
		total    Counts
		ops, bad int
	)
	for seed := *firstSeed; seed < *firstSeed+*histories; seed++ {
		s := simulate(seed, focus{}, 0, *histories == 1)
		if s.failure != "" {
			if t.Errorf("seed %d, faults %v: %s", seed, s.faults, s.failure); bad == 9 {
				return
			}
			bad++
		}
		ops += len(s.ops)
		for _, p := range s.proxies {
			c := p.m.Counts
			total = Counts{total.CutOffs + c.CutOffs, total.Finished + c.Finished, total.Dropped + c.Dropped}
		}
	}
	t.Logf("%d commands, %+v", ops, total)
}

func (s *sim) check() {
	for _, p := range s.living() {
		for _, e := range p.m.Table.Entries() {
			s.logf("%v has %+v, granted %v: %v", p, e.Stamp, e.Granted(), slices.Collect(e.Claims))
		}
		if m := p.m; p.clients > 0 || !m.Idle() || len(m.orphans)+m.unsettled+m.repeating+len(m.open)-m.closed > 0 {
			s.failf("%v is left with %d clients and %d entries", p, p.clients, len(m.Table.Entries()))
		}
	}
	for slot, records := range s.records {
		if len(records) > 0 {
			s.failf("slot %d is left with record %s", slot, records[0].Name)
		}
	}
	s.checkService()
	s.dropIdleAccesses()
	s.dropRepeats()
	s.checkWhole()
	s.checkOrder()
}

// checkService checks what is promised to the clients of healthy proxies.
func (s *sim) checkService() {
	only := func(allowed ...fault) bool {
		return !s.lossy && !slices.ContainsFunc(s.faults, func(f fault) bool { return !slices.Contains(allowed, f) })
	}
	for _, p := range s.proxies {
		if p.m.Counts.CutOffs > 0 && only(killProxy, killAllProxies, startProxy, moveSlot, failOver, fillNode) {
			s.failf("%v has cut off a healthy proxy", p)
		}
	}
	for _, o := range s.ops {
		if o.proxy.alive && (o.err != nil || o.end-o.start > 5*time.Second) && only(killProxy, killAllProxies, startProxy, moveSlot, failOver) {
			s.failf("op%d took %v and gave %v", o.index, o.end-o.start, o.err)
		}
	}
}

// dropIdleAccesses leaves out the reads that nothing came of, and writes that ran after they were reported as unknown.
func (s *sim) dropIdleAccesses() {
	wrote := map[*attempt]bool{}
	for key, log := range s.log {
		s.log[key] = slices.DeleteFunc(log, func(x access) bool { return x.doubtedAt != 0 && x.at >= x.doubtedAt && x.write })
		for _, x := range s.log[key] {
			wrote[x.attempt] = wrote[x.attempt] || x.write
		}
	}
	for key, log := range s.log {
		s.log[key] = slices.DeleteFunc(log, func(x access) bool { return !x.write && (!x.taken || !x.succeeded && !wrote[x.attempt]) })
	}
}

// dropRepeats leaves out a run of MSETs that is run again with nothing in between, since that changes nothing.
func (s *sim) dropRepeats() {
	same := func(x, y access) bool { return x.op == y.op && x.kind == mset }
	for key, log := range s.log {
		for i := 0; i < len(log); i++ {
			for n := 1; i+2*n <= len(log); n++ {
				if slices.EqualFunc(log[i:i+n], log[i+n:i+2*n], same) {
					log, n = slices.Delete(log, i, i+n), 0
				}
			}
		}
		s.log[key] = log
	}
}

// checkWhole checks that each op wrote all its keys once or none of them, as its client was told.
func (s *sim) checkWhole() {
	counts := make([][simKeys]int, len(s.ops))
	for key, log := range s.log {
		for _, x := range log {
			counts[x.op.index][key] += int(number(x.write))
		}
	}
	for _, o := range s.ops {
		written := 0
		for _, key := range o.writes() {
			if counts[o.index][key] > 1 {
				s.failf("op%d wrote key %d twice", o.index, key)
			}
			written += min(counts[o.index][key], 1)
		}
		unknown := o.end == 0 || errors.Is(o.err, ErrUnknown)
		if whole := written == len(o.writes()); !unknown && o.err == nil && !whole || written > 0 && (!whole || !unknown && o.err != nil) {
			s.failf("op%d wrote %d of keys %v, and gave %v", o.index, written, o.writes(), o.err)
		}
	}
}

// checkOrder checks that the order of conflicting accesses, with that of ops in real time, has no cycle. An MGET is a
// pipeline of reads, and only may not be both before and after one op.
func (s *sim) checkOrder() {
	before := make([][]bool, len(s.ops))
	for i, o := range s.ops {
		before[i] = make([]bool, len(s.ops))
		for j, later := range s.ops {
			before[i][j] = o.end != 0 && o.err == nil && o.end < later.start
		}
	}
	for _, log := range s.log {
		for i, x := range log {
			for _, y := range log[i+1:] {
				if x.op != y.op && (x.write || y.write) {
					before[x.op.index][y.op.index] = true
				}
			}
		}
	}
	const visiting, visited = 1, 2
	state := make([]int, len(s.ops))
	var visit func(i int)
	visit = func(i int) {
		state[i] = visiting
		for j, edge := range before[i] {
			switch {
			case !edge || s.ops[j].kind == mget && !before[j][i]:
			case state[j] == visiting:
				s.failf("op%d is both before and after op%d", i, j)
			case state[j] == 0:
				visit(j)
			}
		}
		state[i] = visited
	}
	for i, o := range s.ops {
		if state[i] == 0 && o.kind != mget {
			visit(i)
		}
	}
}
