package crossslot_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

func TestEachElementGoesToOneMoverWhileSlotsMove(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	proxies := []*harness.Proxy{splitProxy(t, s.Cluster), splitProxy(t, s.Cluster)}
	c, elements := proxies[0].Dial(t), numbered("job", 400)
	c.Must("RPUSH", "queue", elements)

	var group errgroup.Group
	taken := make([][]string, 4)
	for n := range taken {
		mover := proxies[n%2].Dial(t)
		group.Go(func() error {
			for {
				reply, err := mover.TryDo("LMOVE", "queue", fmt.Sprint("worker", n), "LEFT", "RIGHT")
				if err != nil || reply.IsNull() {
					return err
				}
				if reply.IsError() {
					return fmt.Errorf("LMOVE gave %s", reply.Text())
				}
				taken[n] = append(taken[n], reply.Text())
			}
		})
	}
	for _, key := range []string{"queue", "worker0", "queue", "worker1"} {
		s.Cluster.MoveSlot(t, slotmap.Slot(key), s.Cluster.OtherPrimary(t, s.Cluster.OwnerOf(t, key)))
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	for n, want := range taken {
		if got := c.Must("LRANGE", fmt.Sprint("worker", n), 0, -1).Texts(); !slices.Equal(got, want) {
			t.Errorf("worker %d holds %q, and was told %q", n, got, want)
		}
	}
	if all := slices.Sorted(slices.Values(slices.Concat(taken...))); !slices.Equal(all, slices.Sorted(slices.Values(elements))) {
		t.Errorf("the movers got %q", all)
	}
	s.Cluster.AwaitNoTemporaryKey(t)
}

// Each step of the last release's move, by some text that only its request has.
const (
	journaling = "HSET"
	ticketing  = "open"
	parking    = "Spends a ticket"
	delivering = "at most once"
	unparking  = "UNLINK\r\n$"
)

// relayed is a cluster that proxies reach through relays.
type relayed struct {
	*harness.Cluster
	relays map[*harness.Node]*harness.Relay
}

func startRelayed(t *testing.T) relayed {
	cluster := harness.StartCluster(t, harness.Options{})
	return relayed{cluster, cluster.Relay(t)}
}

func (r relayed) proxy(t *testing.T) *harness.Proxy {
	return harness.StartProxyWith(t, harness.ProxyOptions{Seeds: r.relays[r.Nodes[0]].Addr, Flags: splitPolicy(t)})
}

// keys returns two keys on two shards.
func (r relayed) keys(t *testing.T, name string) (source, destination string) {
	return r.KeyOn(t, r.Nodes[0], name+":from"), r.KeyOn(t, r.Nodes[1], name+":to")
}

func TestAValueThatTheLastReleaseLeftParkedIsNotStranded(t *testing.T) {
	r := startRelayed(t)
	type outcome struct{ read, source, destination string }
	cases := []struct {
		name, setUp, move, step string
		onDestination           bool
		meanwhile               string
		want                    outcome
	}{
		{"journaled", "RPUSH $s a b", "LMOVE $s $d LEFT LEFT", journaling, false, "", outcome{"LRANGE", "a b", ""}},
		{"ticketed", "RPUSH $s a b", "LMOVE $s $d LEFT LEFT", ticketing, true, "", outcome{"LRANGE", "a b", ""}},
		{"parked", "RPUSH $s a b", "LMOVE $s $d LEFT LEFT", parking, false, "", outcome{"LRANGE", "b", "a"}},
		{"delivered", "RPUSH $s a b", "LMOVE $s $d LEFT LEFT", delivering, true, "", outcome{"LRANGE", "b", "a"}},
		{"unparked", "RPUSH $s a b", "LMOVE $s $d LEFT LEFT", unparking, false, "", outcome{"LRANGE", "b", "a"}},
		{"member", "SADD $s a b", "SMOVE $s $d a", parking, false, "", outcome{"SMEMBERS", "b", "a"}},
		{"renamed", "RPUSH $s a b", "RENAME $s $d", parking, false, "", outcome{"LRANGE", "", "a b"}},
		{"overtaken", "RPUSH $s a b", "RENAME $s $d", parking, false, "RPUSH $d newer", outcome{"LRANGE", "a b", "newer"}},
		{"refused", "RPUSH $s a b", "LMOVE $s $d LEFT RIGHT", parking, false, "SADD $d other", outcome{"LRANGE", "a b", ""}},
	}
	fillIn := func(name, text string) string {
		source, destination := r.keys(t, name)
		return strings.NewReplacer("$s", source, "$d", destination).Replace(text)
	}
	for _, test := range cases {
		relay := r.relays[r.Nodes[0]]
		proxy := harness.StartProxyWith(t, harness.ProxyOptions{Binary: harness.ReleaseBinary(t), Seeds: relay.Addr, Flags: splitPolicy(t)})
		if test.onDestination {
			relay = r.relays[r.Nodes[1]]
		}
		c := proxy.Dial(t)
		run(t, c, fillIn(test.name, test.setUp))
		held := relay.HoldReply(test.step, 0)
		c.Send(strings.Fields(fillIn(test.name, test.move)))
		harness.Await(t, test.name, held)
		proxy.Kill()
		relay.Release()
		if test.meanwhile != "" {
			run(t, harness.Dial(t, r.Nodes[1].Addr()), fillIn(test.name, test.meanwhile))
		}
	}
	if !slices.ContainsFunc(r.KeysNow(t), slotmap.Reserved[string]) {
		t.Fatal("no move was interrupted")
	}

	// Two proxies race to recover, and one of them has the default policy.
	harness.StartProxyWith(t, harness.ProxyOptions{Seeds: r.relays[r.Nodes[0]].Addr})
	c := r.proxy(t).Dial(t)
	r.AwaitNoTemporaryKey(t)
	for _, test := range cases {
		read := map[string]string{"LRANGE": "LRANGE %s 0 -1", "SMEMBERS": "SMEMBERS %s"}[test.want.read]
		contents := func(key string) string {
			return strings.Join(run(t, c, fmt.Sprintf(read, fillIn(test.name, key))).Texts(), " ")
		}
		if got := (outcome{test.want.read, contents("$s"), contents("$d")}); got != test.want {
			t.Errorf("%s: got %+v, want %+v", test.name, got, test.want)
		}
	}
}

func TestAValueThatTheProxyCannotHoldStaysInItsSource(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	s.Cluster.Each(t, "CONFIG", "SET", "rdbcompression", "no")
	defer s.Cluster.Each(t, "CONFIG", "SET", "rdbcompression", "yes")
	c := splitProxy(t, s.Cluster, "--memory", "64MiB").Dial(t)
	run(t, c, "SETBIT big 800000000 1")
	expectError(t, c, "RENAME big other", "ERR", "memory")
	expectError(t, c, "COPY big other", "ERR", "memory")
	expectKeys(t, s.Cluster, "big")
}

func TestAMoveWhoseLinkBreaksHappensOnce(t *testing.T) {
	r := startRelayed(t)
	c := r.proxy(t).Dial(t)
	source, destination := r.keys(t, "cut")
	c.Must("RPUSH", source, "a", "b", "c")
	for node, marker := range []string{"LINDEX", "LPUSH"} {
		cut := r.relays[r.Nodes[node]].CutReply(marker, 0)
		c.Do("LMOVE", source, destination, "LEFT", "LEFT")
		harness.Await(t, "the cut", cut)
	}
	r.AwaitNoTemporaryKey(t)
	expect(t, c, "LRANGE "+destination+" 0 -1", harness.Array(harness.Bulk("b"), harness.Bulk("a")))
	expect(t, c, "LRANGE "+source+" 0 -1", harness.Array(harness.Bulk("c")))
}

// The move first asks whether its shards answer, and claims its keys only then.
func TestAReadOfManyKeysDoesNotKeepBackTheMoveBeforeIt(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	s.Proxy.Dial(t).Must("SET", "a", 1)
	c := harness.StartProxy(t, s.Cluster).Dial(t)
	for _, names := range [][2]string{{"a", "b"}, {"b", "a"}} {
		replies := c.Pipeline(harness.Command{"RENAME", names[0], names[1]}, harness.Command{"EXISTS", "c", names[1]})
		if replies[0] != harness.OK || replies[1] != harness.Int(1) {
			t.Fatalf("got %v", replies)
		}
		time.Sleep(time.Second)
	}
}
