package discovery_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/redcon"
	"go.uber.org/goleak"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
	"github.com/bitspan/bitspan/slotmap/discovery"
)

func TestMain(m *testing.M) { harness.Main(m) }

func follow(t *testing.T, config discovery.Config) *discovery.Follower {
	f := discovery.New(config)
	var running sync.WaitGroup
	running.Go(func() { f.Run(t.Context()) })
	t.Cleanup(running.Wait)
	return f
}

func seededBy(n *harness.Node) discovery.Config { return discovery.Config{Seeds: []string{n.Addr()}} }

func awaitPrimary(t *testing.T, f *discovery.Follower, slot int, id, addr string) slotmap.Shard {
	t.Helper()
	var shard slotmap.Shard
	harness.Eventually(t, func() error {
		m := f.Map()
		if m.Complete() {
			if shard = m.Shards()[m.Owner(slot)]; shard.Primary.ID == id && shard.Primary.Addr == addr {
				return nil
			}
		}
		return fmt.Errorf("slot %d is not on %s: %v", slot, addr, m.Shards())
	})
	return shard
}

func TestFollowsMovesAndFailovers(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		t.Parallel()
		c := harness.StartCluster(t, harness.Options{Engine: engine, Replicas: 1})
		first, second, replica := c.Nodes[0], c.Nodes[1], c.Nodes[3]
		f := follow(t, seededBy(replica))
		if shard := awaitPrimary(t, f, 0, first.ID, first.Addr()); len(shard.Replicas) != 1 || shard.Replicas[0].ID != replica.ID {
			t.Errorf("replicas: %v", shard.Replicas)
		}

		before, changed := f.Map(), f.Changed()
		if err := f.Refresh(t.Context()); err != nil || f.Map() != before {
			t.Errorf("with no change in the cluster: error %v, map %v", err, f.Map().Shards())
		}
		c.MoveSlot(t, 7, second)
		harness.Await(t, "the change is announced", changed)
		awaitPrimary(t, f, 7, second.ID, second.Addr())
		if engine.MovesAtomically() {
			c.MoveSlotAtomically(t, 7, first)
			awaitPrimary(t, f, 7, first.ID, first.Addr())
		}

		c.Failover(t, replica)
		awaitPrimary(t, f, 0, replica.ID, replica.Addr())

		added := c.AddNode(t, nil)
		c.MoveSlot(t, 9, added)
		f.Moved(9, added.Addr())
		awaitPrimary(t, f, 9, added.ID, added.Addr())

		f.Moved(0, second.Addr())
		awaitPrimary(t, f, 0, replica.ID, replica.Addr())
	})
}

func TestSlotsAgreeWithRedis(t *testing.T) {
	node := harness.SharedCluster(t, harness.Redis88).Nodes[0]
	alphabet := []byte("{}a\x00\xff")
	for n := range 3000 {
		var key []byte
		for rest := n * n; rest > 0; rest /= len(alphabet) {
			key = append(key, alphabet[rest%len(alphabet)])
		}
		if want := harness.On(t, node, "CLUSTER", "KEYSLOT", key); int64(slotmap.Slot(key)) != want {
			t.Fatalf("Slot(%q) = %d, want %d", key, slotmap.Slot(key), want)
		}
	}
}

func TestRunLeavesNoGoroutine(t *testing.T) {
	c := harness.SharedCluster(t, harness.Redis88)
	existing := goleak.IgnoreCurrent()
	t.Cleanup(func() { harness.Eventually(t, func() error { return goleak.Find(existing) }) })
	silent := harness.StartRelay(t, c.Nodes[0].Addr())
	silent.Hold()
	f := follow(t, discovery.Config{Seeds: []string{silent.Addr, c.Nodes[1].Addr()}})
	harness.Until(t, "the map is complete", func() bool { return f.Map().Complete() })
}

func TestRefreshNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	empty := harness.StartStandalone(t, harness.Options{Config: []string{"cluster-enabled yes", "cluster-port " + port(harness.FreeAddr(t))}})
	locked := harness.StartStandalone(t, harness.Options{Password: "right"})
	for _, c := range []struct {
		seed, password string
		want           error
	}{
		{harness.FreeAddr(t), "", discovery.ErrUnreachable},
		{"no port", "", discovery.ErrUnreachable},
		{empty.Addr(), "", discovery.ErrNoSlots},
		{locked.Addr(), "", discovery.ErrAuth},
		{locked.Addr(), "wrong", discovery.ErrAuth},
		{locked.Addr(), "right", discovery.ErrNotCluster},
	} {
		f := discovery.New(discovery.Config{
			Seeds:       []string{c.seed, harness.FreeAddr(t)},
			Credentials: func() (string, string) { return "", c.password },
		})
		if err := f.Refresh(t.Context()); !errors.Is(err, c.want) || len(f.Map().Shards()) != 0 {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

func TestFrozenNodesDoNotHoldUpARefresh(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.Options{})
	var open atomic.Int32
	config := seededBy(c.Nodes[0])
	config.Dial = func(ctx context.Context, addr string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
		if err == nil && addr == c.Nodes[0].Addr() {
			open.Add(1)
			return &countedConn{Conn: conn, closed: sync.OnceFunc(func() { open.Add(-1) })}, nil
		}
		return conn, err
	}
	f := discovery.New(config)
	if err := f.Refresh(t.Context()); err != nil {
		t.Fatal(err)
	}
	c.Nodes[0].Freeze()
	// Each node gets its turn to be asked first.
	for range c.Nodes {
		if err := f.Refresh(t.Context()); err != nil {
			t.Fatal(err)
		}
		if open.Load() > 0 {
			return
		}
	}
	t.Error("no refresh ended while the frozen node was still being asked")
}

type countedConn struct {
	net.Conn
	closed func()
}

func (c *countedConn) Close() error {
	c.closed()
	return c.Conn.Close()
}

func TestAddressesAreThoseOfRedirects(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		t.Parallel()
		certificates := harness.NewCertificates(t)
		c := harness.StartCluster(t, harness.Options{Engine: engine, Shards: 2, TLS: certificates, Password: "secret"})
		last := c.Nodes[1]
		expect := func(seedHost, host string) {
			t.Helper()
			f := discovery.New(discovery.Config{
				Seeds:       []string{seedHost + ":" + port(c.Nodes[0].Addr())},
				Credentials: func() (string, string) { return "default", "secret" },
				Dial: func(ctx context.Context, addr string) (net.Conn, error) {
					return (&tls.Dialer{Config: certificates.Client}).DialContext(ctx, "tcp", addr)
				},
			})
			harness.Eventually(t, func() error { return f.Refresh(t.Context()) })
			awaitPrimary(t, f, slotmap.Slots-1, last.ID, host+":"+port(last.Addr()))
		}
		expect("localhost", "127.0.0.1")
		c.Each(t, "CONFIG", "SET", "cluster-preferred-endpoint-type", "hostname")
		expect("localhost", "127.0.0.1")
		c.AnnounceHostname(t, "localhost")
		expect("127.0.0.1", "localhost")
		c.Each(t, "CONFIG", "SET", "cluster-preferred-endpoint-type", "unknown-endpoint")
		expect("127.0.0.1", "127.0.0.1")
	})
}

func TestAValkeyNodeIsReachedAtThePortThatItAnnouncesToClients(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.Options{Engine: harness.Valkey91, Shards: 2})
	last := c.Nodes[1]
	front := harness.StartRelay(t, last.Addr())
	harness.On(t, last, "CONFIG", "SET", "cluster-announce-client-port", port(front.Addr))
	awaitPrimary(t, follow(t, seededBy(c.Nodes[0])), slotmap.Slots-1, last.ID, front.Addr)
}

func TestLimitsAreTheLeastAndZonesAreKnown(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.Options{Engine: harness.Valkey91})
	harness.On(t, c.Nodes[1], "CONFIG", "SET", "proto-max-bulk-len", 2<<20, "availability-zone", "west")
	harness.On(t, c.Nodes[2], "CONFIG", "SET", "client-query-buffer-limit", 3<<20)
	f := follow(t, seededBy(c.Nodes[0]))
	harness.Until(t, "limits and zone are known", func() bool {
		return f.Limits() == discovery.Limits{Bulk: 2 << 20, Request: 3 << 20, Clients: 10_000, Databases: 16} && f.Map().Shards()[1].Primary.Zone == "west"
	})

	c.Each(t, "ACL", "SETUSER", "modest", "on", ">pw", "+@all", "-config")
	config := seededBy(c.Nodes[1])
	config.Credentials = func() (string, string) { return "modest", "pw" }
	denied := discovery.New(config)
	if err := denied.Refresh(t.Context()); err != nil || denied.Limits() != (discovery.Limits{Bulk: 512 << 20, Request: 1 << 30, Clients: 10_000, Databases: 1}) {
		t.Errorf("without CONFIG: limits %v, error %v", denied.Limits(), err)
	}
}

// A script can begin between two of discovery's commands.
func TestABusyNodeIsNotTakenToDenyItsLimits(t *testing.T) {
	var asked atomic.Int32
	addr := harness.StartScripted(t, func(conn redcon.Conn, command string) {
		switch {
		case command == "CLUSTER NODES":
			conn.WriteBulkString("a :0@0 myself,master - 0 0 0 connected 0-16383\n")
		case !strings.HasPrefix(command, "CONFIG GET"):
			conn.WriteArray(0)
		case asked.Add(1) == 1:
			conn.WriteError("BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.")
		default:
			conn.WriteAny([]string{"proto-max-bulk-len", "1048576"})
		}
	})
	f := follow(t, discovery.Config{Seeds: []string{addr}})
	harness.Until(t, "the limit is known", func() bool { return f.Limits().Bulk == 1<<20 })
}

func TestSeedLeadsToAnotherClusterOnlyWhenTheOldOneIsGone(t *testing.T) {
	t.Parallel()
	old := harness.StartCluster(t, harness.Options{Shards: 1}).Nodes[0]
	next := harness.StartCluster(t, harness.Options{Shards: 1}).Nodes[0]
	seed, behindSeed := harness.FreeAddr(t), old
	f := discovery.New(discovery.Config{
		Seeds: []string{seed},
		Dial: func(ctx context.Context, addr string) (net.Conn, error) {
			if addr == seed {
				addr = behindSeed.Addr()
			}
			return new(net.Dialer).DialContext(ctx, "tcp", addr)
		},
	})
	expect := func(want *harness.Node) {
		t.Helper()
		if err := f.Refresh(t.Context()); err != nil || f.Map().Shards()[0].Primary.ID != want.ID {
			t.Fatalf("error %v, map %v, want %s", err, f.Map().Shards(), want.Addr())
		}
	}
	expect(old)
	behindSeed = next
	expect(old)
	old.Kill()
	expect(next)
}
