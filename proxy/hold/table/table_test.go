package table

import (
	"math/rand/v2"
	"slices"
	"testing"
)

func newTable() *Table { return &Table{Granted: func(*Entry) {}, Touched: func(Claim, int32) {}} }

func enqueue(t *Table, claims ...Claim) *Entry {
	e := &Entry{Stamp: Stamp{Serial: rand.Uint64()}}
	for _, c := range claims {
		e.Add(c)
	}
	t.Enqueue(e)
	t.Unblock(e)
	return e
}

// excludes is the documented table of conflicts within one proxy.
var excludes = map[Mode][]Mode{
	Get:       {Commit, Exclusive},
	Put:       {Read, Commit, Exclusive},
	Read:      {Put, Commit, Exclusive},
	Commit:    {Get, Put, Read, Exclusive},
	Exclusive: {Get, Put, Read, Commit, Exclusive},
}

func TestModesConflictAsDocumented(t *testing.T) {
	for first := range Exclusive + 1 {
		for second := range Exclusive + 1 {
			for scope := range Keyspace + 1 {
				table := newTable()
				held := enqueue(table, Claim{Hash: 1, Slot: 1, Mode: first, Scope: scope})
				next := enqueue(table, Claim{Hash: 1, Slot: 1, Mode: second})
				if want := !slices.Contains(excludes[first], second); next.Granted() != want {
					t.Errorf("mode %d behind %d of scope %d: granted is %v", second, first, scope, !want)
				}
				if table.Remove(held); !next.Granted() {
					t.Errorf("mode %d still waits after %d of scope %d has gone", second, first, scope)
				}
			}
		}
	}
}

func TestAlternatingModesRunInTwoGroups(t *testing.T) {
	table := newTable()
	held := enqueue(table, Claim{Mode: Exclusive})
	var puts, reads []*Entry
	for range 10 {
		puts, reads = append(puts, enqueue(table, Claim{Mode: Put})), append(reads, enqueue(table, Claim{Mode: Read}))
	}
	table.Remove(held)
	late := enqueue(table, Claim{Mode: Put})
	for _, group := range [][]*Entry{puts, reads} {
		if late.Granted() || slices.ContainsFunc(group, func(e *Entry) bool { return !e.Granted() }) {
			t.Fatal("a group is split, or a latecomer has overtaken it")
		}
		for _, e := range group {
			table.Remove(e)
		}
	}
	if !late.Granted() {
		t.Fatal("the latecomer still waits")
	}
}

func TestRandomEntriesNeverConflictAndAllRun(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		table := newTable()
		for step := 0; step < 60 || len(table.entries) > 0; step++ {
			running := slices.DeleteFunc(slices.Clone(table.entries), func(e *Entry) bool { return !e.granted })
			checkCompatible(t, running)
			switch choice := random.IntN(8); {
			case len(running) == 0 && len(table.entries) > 0:
				t.Fatal("every entry waits")
			case step < 60 && (choice < 5 || len(running) == 0):
				claims := make([]Claim, 1+random.IntN(3))
				for i := range claims {
					key := random.IntN(6)
					claims[i] = Claim{uint64(key), uint16(key / 2), Scope(max(random.IntN(20)-17, 0)), Mode(random.IntN(5))}
				}
				enqueue(table, claims...)
			case choice == 5:
				table.ReleaseKey(running[random.IntN(len(running))], random.Uint64N(6))
			case choice == 6:
				table.Remove(table.entries[random.IntN(len(table.entries))])
			default:
				table.Remove(running[random.IntN(len(running))])
			}
		}
		if len(table.keys)+table.keyspace.size != 0 {
			t.Fatal("an empty table keeps queues")
		}
	}
}

func checkCompatible(t *testing.T, running []*Entry) {
	for i, e := range running {
		for _, other := range running[:i] {
			for a := range e.Claims {
				for b := range other.Claims {
					if overlap(a, b) && slices.Contains(excludes[a.Mode], b.Mode) {
						t.Fatalf("%+v runs beside %+v", a, b)
					}
				}
			}
		}
	}
}

func overlap(a, b Claim) bool {
	return [...]bool{OneKey: a.Hash == b.Hash, WholeSlot: a.Slot == b.Slot, Keyspace: true}[max(a.Scope, b.Scope)]
}
