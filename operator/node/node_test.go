package node

import (
	"errors"
	"os/exec"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/operator/step"
	"github.com/bitspan/bitspan/slotmap"
)

const table = `a 10.0.0.1:6379@16379,,tls-port=0 myself,master - 0 0 1 connected 0-5 9 [7->-b] [20-<-b]
b fd00::2:6379@16379,,tls-port=0 master,fail? - 0 0 2 connected 10-30
c :0@0,,tls-port=0 slave,noaddr b 0 0 2 disconnected
d 10.0.0.4:6379@16379 handshake - 0 0 0 connected
vars currentEpoch 2 lastVoteEpoch 0
`

func TestParseTable(t *testing.T) {
	id, got, err := ParseTable(table)
	want := &step.Node{
		Epoch:     1,
		Slots:     step.Span(0, 5).Plus(step.Span(9, 9)),
		Migrating: []step.OpenSlot{{Slot: 7, Peer: "b"}},
		Importing: []step.OpenSlot{{Slot: 20, Peer: "b"}},
		Peers:     map[string]step.Peer{"b": {IP: "fd00::2", Slots: step.Span(10, 30), Epoch: 2, Failing: true}, "c": {PrimaryID: "b", Epoch: 2}},
		Meeting:   []string{"10.0.0.4"},
	}
	if id != "a" || err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %s, %+v, %v\nwant a, %+v", id, got, err, want)
	}
	if _, _, err := ParseTable(table[:40]); err == nil {
		t.Error("a line that was cut short was read")
	}
}

func TestReaddress(t *testing.T) {
	got := Readdress(table, map[string]string{"b": "10.0.0.9", "c": "10.0.0.8", "d": ""})
	want := strings.NewReplacer("fd00::2:", "10.0.0.9:", "10.0.0.4:6379@16379 handshake", ":6379@16379 handshake,noaddr").Replace(table)
	if got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}

// reach lets the operator's user in, and gives a network whose "IP" is a whole address.
func reach(t *testing.T, c *harness.Cluster) Network {
	c.Each(t, "acl", "setuser", OperatorUser, "on", ">secret", "~*", "+@all")
	return Network{Addr: func(addr string) string { return addr }, Password: "secret"}
}

func describe(t *testing.T, n *harness.Node) *step.Pod {
	id, state, err := Read(t.Context(), n.Client())
	if err != nil {
		t.Fatal(err)
	}
	return &step.Pod{Name: n.Addr(), IP: n.Addr(), ID: id, Node: state}
}

func TestMovesOnRealServers(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		t.Parallel()
		c := harness.StartCluster(t, harness.Options{Engine: engine})
		network, from, to := reach(t, c), c.Nodes[0], c.Nodes[1]
		key := func(slot int, name string) string { return "{" + slotmap.Tag(slot) + "}" + name }
		move := func(t *testing.T, slots step.Slots, atomic bool) []string {
			notes, err := network.Take(t.Context(), step.Step{Kind: step.Move, Pod: describe(t, from), Target: describe(t, to), Slots: slots, Atomic: atomic})
			if err != nil {
				t.Fatal(err)
			}
			harness.Until(t, "the target has the slots", func() bool { return len(slots.Minus(describe(t, to).Node.Slots)) == 0 })
			return notes
		}
		expect := func(t *testing.T, key, want string) {
			t.Helper()
			if got := to.Client().Get(t.Context(), key); got.Val() != want {
				t.Errorf("%.80v, want %.20q", got, want)
			}
		}

		t.Run("KeysOnBothNodesLoseNoVersion", func(t *testing.T) {
			large := strings.Repeat("x", migrateBytes+1)
			for name, value := range map[string]string{"same": "1", "differs": "old", "moved": "2", "large": large} {
				harness.On(t, from, "set", key(0, name), value)
			}
			harness.On(t, to, "cluster", "setslot", 0, "importing", from.ID)
			harness.On(t, from, "migrate", "127.0.0.1", to.Port(), "", 0, 60000, "copy", "keys", key(0, "same"), key(0, "differs"), key(0, "moved"))
			harness.On(t, from, "del", key(0, "moved"))
			harness.On(t, from, "set", key(0, "differs"), "new")

			if notes := move(t, step.Span(0, 3), false); len(notes) != 1 {
				t.Errorf("the notes are %q", notes)
			}
			for name, value := range map[string]string{"same": "1", "differs": "new", "moved": "2", "large": large} {
				expect(t, key(0, name), value)
			}
			aside := to.Client().Keys(t.Context(), "*"+conflictMarker+"*").Val()
			if len(aside) != 1 || to.Client().TTL(t.Context(), aside[0]).Val() <= 0 {
				t.Fatalf("set aside: %q", aside)
			}
			expect(t, aside[0], "old")
			if source := describe(t, from).Node; source.Keys > 0 || source.Migrating != nil {
				t.Errorf("the source is left as %+v", source)
			}
		})

		t.Run("TheEnginesBestWay", func(t *testing.T) {
			atomic := describe(t, from).Node.Atomic != ""
			if atomic != engine.MovesAtomically() {
				t.Fatalf("atomic migration: %t", atomic)
			}
			harness.On(t, from, "set", key(150, "k"), "v")
			move(t, step.Span(100, 199), atomic)
			expect(t, key(150, "k"), "v")
		})

		t.Run("PipelinesAndCommandsShareOneConnection", func(t *testing.T) {
			client := network.Connect(from.Addr())
			defer client.Close()
			pipe := client.Pipeline()
			piped := pipe.ClientID(t.Context())
			if _, err := pipe.Exec(t.Context()); err != nil {
				t.Fatal(err)
			}
			if single := client.ClientID(t.Context()); single.Val() != piped.Val() {
				t.Errorf("%v, and in a pipeline %v", single, piped)
			}
		})

		t.Run("AnOpenSlotStaysOpenOnThePromotedReplica", func(t *testing.T) {
			heir := c.AddNode(t, from)
			reach(t, c)
			open := []step.OpenSlot{{Slot: 300, Peer: to.ID}}
			harness.On(t, to, "cluster", "setslot", 300, "importing", from.ID)
			harness.On(t, from, "cluster", "setslot", 300, "migrating", to.ID)
			if _, err := network.Take(t.Context(), step.Step{Kind: step.Takeover, Pod: describe(t, heir), Reopen: open}); err != nil {
				t.Fatal(err)
			}
			if got := describe(t, heir).Node.Migrating; !reflect.DeepEqual(got, open) {
				t.Errorf("it exports %v, want %v", got, open)
			}
		})
	})
}

// Redis 7.2 does not announce an epoch that it has raised, and the others' word of it can come late.
func TestMoveRightAfterTheSourceRaisesItsEpochKeepsTheKeys(t *testing.T) {
	const pong, none = 1, -1 // types of packet on the cluster bus
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		t.Parallel()
		c := harness.StartCluster(t, harness.Options{Engine: engine})
		network, from, to := reach(t, c), c.Nodes[0], c.Nodes[1]
		for slot := range 6 {
			atomic := slot >= 3
			if atomic && !engine.MovesAtomically() {
				break
			}
			key := "{" + slotmap.Tag(slot) + "}k"
			harness.On(t, from, "set", key, "v")
			harness.On(t, to, "cluster", "bumpepoch")
			harness.Until(t, "the source knows the target's epoch", func() bool {
				return describe(t, from).Node.Peers[to.ID].Epoch == describe(t, to).Node.Epoch
			})
			move := step.Step{Kind: step.Move, Pod: describe(t, from), Target: describe(t, to), Slots: step.Span(slot, slot), Atomic: atomic}
			harness.On(t, to, "debug", "drop-cluster-packet-filter", pong)
			harness.On(t, from, "cluster", "bumpepoch")
			time.Sleep(150 * time.Millisecond) // a turn of the source's cron, by which it has announced the epoch
			harness.On(t, to, "debug", "drop-cluster-packet-filter", none)
			if _, err := network.Take(t.Context(), move); err != nil {
				t.Fatal(err)
			}
			if ours, theirs := describe(t, to).Node.Epoch, describe(t, from).Node.Epoch; ours <= theirs {
				t.Fatalf("the target has slot %d under the epoch %d, and the source has %d", slot, ours, theirs)
			}
			if got := to.Client().Get(t.Context(), key); got.Val() != "v" {
				t.Fatal(got)
			}
		}
	})
}

// Nodes keep a primary flagged as failed for two node timeouts, even if it answers again.
func TestALargeKeyThatBlocksItsPrimaryCausesNoFailover(t *testing.T) {
	t.Parallel()
	const nodeTimeout = 2 * time.Second
	c := harness.StartCluster(t, harness.Options{NodeTimeout: nodeTimeout})
	from, to := c.Nodes[0], c.Nodes[1]
	replica := c.AddNode(t, from)
	network, key := reach(t, c), "{"+slotmap.Tag(0)+"}large"
	harness.On(t, from, "set", key, strings.Repeat("x", 8*migrateBytes)) // its size gives MIGRATE a long timeout
	c.AwaitReplicas(t)
	move := step.Step{Kind: step.Move, Pod: describe(t, from), Target: describe(t, to), Others: []*step.Pod{describe(t, replica)}, Slots: step.Span(0, 0)}
	flagged := func() bool {
		return strings.Contains(harness.On(t, replica, "cluster", "nodes").(string), "master,fail ")
	}

	// The source blocks in MIGRATE for as long as the target takes no writes.
	harness.On(t, to, "client", "pause", harness.Patience.Milliseconds(), "write")
	moved := make(chan error, 1)
	go func() {
		_, err := network.Take(t.Context(), move)
		moved <- err
	}()
	harness.Until(t, "the source passes for dead", flagged)
	harness.On(t, to, "client", "unpause")
	if err := <-moved; err != nil {
		t.Fatal(err)
	}
	if role := harness.Info(t, replica, "role"); flagged() || role != "slave" {
		t.Errorf("the replica may stand while its primary is flagged as failed; its role is %s", role)
	}
	if got := replica.Client().ConfigGet(t.Context(), NoFailoverSetting); got.Val()[NoFailoverSetting] != "no" {
		t.Errorf("the replica is left with %v", got)
	}
}

func TestValkeyWithAModuleMovesEveryDatabaseTheLegacyWay(t *testing.T) {
	t.Parallel()
	module := filepath.Join(t.TempDir(), "sample.so")
	if out, err := exec.Command("cc", "-shared", "-fPIC", "-o", module, "../agent/testdata/module.c").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	c := harness.StartCluster(t, harness.Options{Engine: harness.Valkey91, Config: []string{"loadmodule " + module, "cluster-databases 4"}})
	network, from, to, key := reach(t, c), c.Nodes[0], c.Nodes[1], "{"+slotmap.Tag(0)+"}k"
	in := func(n *harness.Node, database int) *redis.Client {
		client := network.connectTo(n.Addr(), database)
		t.Cleanup(func() { client.Close() })
		return client
	}
	for _, database := range []int{0, 3} {
		if err := in(from, database).Set(t.Context(), key, database, 0).Err(); err != nil {
			t.Fatal(err)
		}
	}
	move := step.Step{Kind: step.Move, Pod: describe(t, from), Target: describe(t, to), Slots: step.Span(0, 3), Atomic: true}
	if _, err := network.Take(t.Context(), move); !errors.Is(err, ErrAtomicRefused) || move.Pod.Node.Keys != 2 || !move.Pod.Node.ManyDatabases {
		t.Fatalf("with %d keys, the atomic way gives %v", move.Pod.Node.Keys, err)
	}
	move.Atomic = false
	if _, err := network.Take(t.Context(), move); err != nil {
		t.Fatal(err)
	}
	for _, database := range []int{0, 3} {
		if got := in(to, database).Get(t.Context(), key); got.Val() != strconv.Itoa(database) {
			t.Errorf("in database %d: %v", database, got)
		}
	}
}

func TestPrimaryWithKeysAndNoSlotIsSeenAndDemoted(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.Options{Engine: harness.Redis72})
	network, stray, lead := reach(t, c), c.Nodes[0], c.Nodes[1]
	for _, slot := range []int{5, 6, 900} {
		harness.On(t, stray, "set", "{"+slotmap.Tag(slot)+"}k", "v")
	}
	harness.On(t, stray, WithRanges(describe(t, stray).Node.Slots, "cluster", "delslotsrange")...)
	pod := describe(t, stray)
	if err := network.FindKeySlots(t.Context(), []*step.Pod{pod}); err != nil || pod.Node.KeySlots.String() != "5-6,900" {
		t.Fatalf("its keys are in %v (error: %v)", pod.Node.KeySlots, err)
	}
	if _, err := network.Take(t.Context(), step.Step{Kind: step.Demote, Pod: pod, Target: describe(t, lead)}); err != nil {
		t.Fatal(err)
	}
	if got := describe(t, stray).Node.PrimaryID; got != lead.ID {
		t.Errorf("it follows %q", got)
	}
}

func TestOtherDatabasesCountOnceTheyHaveAClient(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.Options{Engine: harness.Valkey91, Shards: 1, Replicas: 1, Config: []string{"cluster-databases 4"}})
	if describe(t, c.Nodes[0]).Node.ManyDatabases {
		t.Error("databases that nobody uses count")
	}
	harness.Dial(t, c.Nodes[0].Addr()).Must("select", 3)
	if !describe(t, c.Nodes[0]).Node.ManyDatabases {
		t.Error("a client in database 3 does not count")
	}
}
