package discovery

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/slotmap"
)

// Real nodes hold stale views only for moments, so these tests write the views.
// A node is "name epoch state", and state is its slots, "of:primary", or "-".
// A name may end in "@address" and then "!" for a failed node.
func viewOf(t *testing.T, topo *topology, viewer string, nodes ...string) *view {
	t.Helper()
	var lines strings.Builder
	var members []any
	addr := ""
	for _, node := range nodes {
		fields := strings.Fields(node)
		name, failed := strings.CutSuffix(fields[0], "!")
		id, host, found := strings.Cut(name, "@")
		if !found {
			host = id
		}
		flags, primary, slots := "master", "-", strings.TrimPrefix(fields[2], "-")
		if of, replica := strings.CutPrefix(fields[2], "of:"); replica {
			flags, primary, slots = "slave", of, ""
		}
		if failed {
			flags += ",fail"
		}
		if id == viewer {
			flags, addr = "myself,"+flags, host+":1"
		}
		fmt.Fprintf(&lines, "%s %s:1@2 %s %s 0 0 %s connected %s\n", id, host, flags, primary, fields[1], slots)
		members = append(members, []any{"id", id, "endpoint", host})
	}
	v, err := parseView(addr, lines.String(), []any{[]any{"nodes", members}})
	if err != nil {
		t.Fatal(err)
	}
	v.asked = topo.asking(addr)
	return v
}

var (
	atFirst       = []string{"a 1 0-99", "b 2 100-16383", "r 1 of:a"}
	afterMove     = []string{"a 1 1-99", "b 3 0", "r 1 of:a"}
	afterFailover = []string{"a 3 of:r", "b 2 100-16383", "r 3 0-99"}
)

func discovered(t *testing.T) *topology {
	topo := newTopology()
	topo.merge(viewOf(t, topo, "a", atFirst...))
	expectOwner(t, topo, "a:1")
	return topo
}

func expectOwner(t *testing.T, topo *topology, want string) {
	t.Helper()
	if got := topo.slots.Shards()[topo.slots.Owner(0)].Primary.Addr; got != want {
		t.Fatalf("slot 0 is on %s, want %s", got, want)
	}
}

func TestOnlyTheNewOwnerItselfIsBelieved(t *testing.T) {
	topo := discovered(t)
	if doubts := topo.merge(viewOf(t, topo, "r", afterMove...)); !slices.Contains(doubts, "b:1") {
		t.Errorf("asks only %v", doubts)
	}
	expectOwner(t, topo, "a:1")
	topo.merge(viewOf(t, topo, "b", afterMove...))
	expectOwner(t, topo, "b:1")
}

func TestAFormerOwnerThatHasNotHeardCannotTakeASlotBack(t *testing.T) {
	for owner, nodes := range map[string][]string{"b": afterMove, "r": afterFailover} {
		topo := discovered(t)
		topo.merge(viewOf(t, topo, owner, nodes...))
		topo.merge(viewOf(t, topo, "a", atFirst...))
		expectOwner(t, topo, owner+":1")

		topo = discovered(t)
		topo.moved(0, owner+":1")
		topo.merge(viewOf(t, topo, "a", atFirst...))
		expectOwner(t, topo, owner+":1")
	}
}

func TestAnAskThatBeganBeforeARedirectCannotUndoIt(t *testing.T) {
	topo := discovered(t)
	slow := viewOf(t, topo, "a", "a 9 0-99", "b 2 100-16383", "r 9 of:a")
	topo.moved(0, "b:1")
	topo.merge(slow)
	expectOwner(t, topo, "b:1")
}

func TestAWrongRedirectIsCorrectedOnceItsTargetDeniesIt(t *testing.T) {
	topo := discovered(t)
	topo.moved(0, "b:1")
	topo.merge(viewOf(t, topo, "b", atFirst...))
	topo.merge(viewOf(t, topo, "a", atFirst...))
	expectOwner(t, topo, "a:1")
}

func TestARedirectToNowhereIsCorrected(t *testing.T) {
	topo := discovered(t)
	topo.moved(0, "nowhere:1")
	if doubts := topo.merge(viewOf(t, topo, "a", atFirst...)); !slices.Contains(doubts, "nowhere:1") {
		t.Errorf("asks only %v", doubts)
	}
	topo.asking("nowhere:1")
	topo.merge(viewOf(t, topo, "a", atFirst...))
	expectOwner(t, topo, "a:1")
	if order := topo.askingOrder(); len(order) != len(atFirst) {
		t.Errorf("still asks %v", order)
	}
}

func TestSlotsOfAFailedNodeCanBeHandedOutWithoutANewEpoch(t *testing.T) {
	topo := discovered(t)
	topo.merge(viewOf(t, topo, "r", "a! 1 -", "b 2 100-16383", "r 0 0-99"))
	expectOwner(t, topo, "r:1")
}

func TestANewAddressIsBelievedOnceTheNodeAnswersThere(t *testing.T) {
	topo := discovered(t)
	relocated := []string{"a@new 1 0-99", "b 2 100-16383", "r 1 of:a"}
	if doubts := topo.merge(viewOf(t, topo, "b", relocated...)); !slices.Contains(doubts, "new:1") {
		t.Errorf("asks only %v", doubts)
	}
	expectOwner(t, topo, "a:1")
	topo.merge(viewOf(t, topo, "a", relocated...))
	topo.merge(viewOf(t, topo, "r", atFirst...))
	expectOwner(t, topo, "new:1")
}

func TestAJoiningNodesPartialViewRemovesNothing(t *testing.T) {
	topo := discovered(t)
	before := topo.slots
	topo.merge(viewOf(t, topo, "n", "b 2 100-16383", "n 0 -"))
	if !reflect.DeepEqual(topo.slots.Shards(), before.Shards()) || len(topo.slots.Shards()[0].Replicas) != 1 {
		t.Errorf("got %v", topo.slots.Shards())
	}
}

func TestAReplicaOfAReplicaStaysInItsShard(t *testing.T) {
	topo := newTopology()
	topo.merge(viewOf(t, topo, "a", "a 1 0-16383", "r 1 of:a", "s 1 of:r", "t 1 of:s", "x 1 of:y", "y 1 of:x"))
	want := []slotmap.Node{{ID: "r", Addr: "r:1"}, {ID: "s", Addr: "s:1", Chained: true}, {ID: "t", Addr: "t:1", Chained: true}}
	if all := topo.slots.All(); len(all) != 1 || !slices.Equal(all[0].Replicas, want) {
		t.Errorf("got %v", all)
	}
}

func TestANodeThatShardsLacksIsNamedAsTheOthersAre(t *testing.T) {
	const nodes = "a 10.0.0.1:1@2,a.test master - 0 0 1 connected 0-16383\nr 10.0.0.2:1@2,r.test myself,slave a 0 0 1 connected\n"
	for endpoint, want := range map[string]string{"10.0.0.2": "10.0.0.1:1", "r.test": "a.test:1", "": "asked:1"} {
		v, err := parseView("asked:1", nodes, []any{[]any{"nodes", []any{[]any{"id", "r", "ip", "10.0.0.2", "endpoint", endpoint}}}})
		if err != nil {
			t.Fatal(err)
		}
		if got := v.peers["a"].Addr; got != want {
			t.Errorf("beside the endpoint %q: got %q, want %q", endpoint, got, want)
		}
	}
}
