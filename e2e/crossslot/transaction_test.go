package crossslot_test

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

const aborted harness.Reply = "*-1\r\n"

func TestRefuseTurnsWritesToSeveralSlotsDownBeforeAnyWrite(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c := harness.StartProxy(t, s.Cluster, transactionsPolicy(t, "Refuse")...).Dial(t)
	c.Must("RPUSH", "l", "x")
	for _, text := range []string{
		"MULTI; SET a 1; SET b 2; EXEC", "MULTI; MSET a 1 b 2; EXEC", "MULTI; SET a 1; FLUSHALL; EXEC", "MULTI; SET a 1; DBSIZE; INCR a; EXEC",
		"WATCH b; MULTI; SET a 1; EXEC", "MULTI; RENAME l m; EXEC", "MULTI; SORT l ALPHA STORE {l}sorted; SET a 1; EXEC",
		"RENAME l m", "LMOVE l m LEFT LEFT", "BLMOVE l m LEFT LEFT 0", "SMOVE a b x", "MSETNX a 1 b 2", "MSETEX 2 a 1 b 2 EX 9", "EVAL return 2 a b",
	} {
		expectError(t, c, text, "CROSSSLOT", "crossSlot.transactions: Refuse", "Atomic")
	}
	expectKeys(t, s.Cluster, "l")
	expect(t, c, "SET b 1; MULTI; SET a 1; EXEC", harness.Array(harness.OK))
}

func TestTransactionErrorsAreRediss(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	for _, proto := range []int{2, 3} {
		c, oracle := harness.DialProtocol(t, s.Proxy.Addr, proto), harness.DialProtocol(t, s.Oracle.Addr(), proto)
		for _, text := range []string{
			"EXEC; DISCARD; UNWATCH; WATCH; MULTI; EXEC", "MULTI; MULTI; WATCH a; GET a; GET b; EXEC", "MULTI; GET a; EXEC now; EXEC",
			"WATCH a; EXEC; SET a 1; MULTI; GET a; EXEC", "WATCH a; SET a 2; MULTI; NOPE; EXEC; MULTI; GET a; EXEC",
			"WATCH a b; SET b 1; MULTI; EXEC", "WATCH a b; SET b 1; MULTI; UNWATCH; GET a; EXEC", "WATCH a; SET a 1; RESET; HELLO 4; MULTI; PING; EXEC",
			"WATCH a; SET a 1; MULTI; CLIENT SETNAME late; EXEC; CLIENT GETNAME", "MULTI; CLIENT SETNAME x; SELECT 0; PING a b; CLIENT GETNAME; INCR a; EXEC",
			"MULTI; SCRIPT LOAD return(7); EVALSHA 0000000000000000000000000000000000000000 1 a; GET b; EXEC",
			"MULTI; SELECT x; ECHO hello; UNWATCH; GET a; EXEC", "WATCH a; MULTI; UNWATCH; PING; SET a 3; EXEC",
			"RPUSH list 2 1; GEOADD places 1 1 here; WATCH a; MULTI; SORT list; SET a 4; GEORADIUS places 1 1 5 km; GEORADIUSBYMEMBER places here 5 km; EXEC",
			"MULTI; BLPOP nothing 0; XREAD BLOCK 0 STREAMS s t 0 0; GET b; EXEC",
		} {
			same(t, c, oracle, text)
		}
	}
}

func TestBitopInATransactionHasEveryOperatorOnEveryEngine(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		c, split, oracle := s.Proxy.Dial(t), splitProxy(t, s.Cluster).Dial(t), harness.Dial(t, s.Oracle.Addr())
		same(t, c, oracle, "SET a first; SET b other-and-longer; RPUSH l x")
		for _, op := range strings.Fields("AND OR XOR DIFF DIFF1 ANDOR ONE NOT BAD") {
			with := func(text string) string { return strings.ReplaceAll(text, "$op", op) }
			same(t, c, oracle, with("MULTI; BITOP $op d a b; EXPIRE d 60; BITCOUNT d; GET d; EXEC"))
			same(t, c, oracle, with("MULTI; SET {d}x new; BITOP $op d {d}x a d; GET d; BITOP $op {d}y d {d}x; GET {d}y; BITOP $op d a l; GET d; EXEC"))
			same(t, split, oracle, with("MULTI; APPEND a x; BITOP $op d a b; APPEND a y; BITOP $op b d a; MGET a b d; EXEC"))
		}
		s.Cluster.AwaitNoTemporaryKey(t)
	})
}

func TestWatchLosesNoUpdateWhileItsSlotMoves(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	const clients, each = 4, 100
	var group errgroup.Group
	// Half of the clients also read another slot, through a plan.
	for n := range clients {
		c, extra := s.Proxy.Dial(t), []string{"PING", "SUNIONSTORE {counter}copy s"}[n%2]
		group.Go(func() error {
			for done := 0; done < each; {
				read, err := c.TryPipeline(script("WATCH counter; GET counter")...)
				if err != nil || read[0] != harness.OK || read[1].IsError() {
					return fmt.Errorf("reading gave %v: %w", read, err)
				}
				wrote, err := c.TryPipeline(script(fmt.Sprintf("MULTI; %s; SET counter %d; EXEC", extra, read[1].Int()+1))...)
				if err != nil || wrote[3].IsError() {
					return fmt.Errorf("writing gave %v: %w", wrote, err)
				}
				if wrote[3] != aborted {
					done++
				}
			}
			return nil
		})
	}
	result := make(chan error, 1)
	go func() { result <- group.Wait() }()
	for moved := 0; moved < 12 && len(result) == 0; moved++ {
		s.Cluster.MoveSlot(t, slotmap.Slot("counter"), s.Cluster.OtherPrimary(t, s.Cluster.OwnerOf(t, "counter")))
	}
	if err := <-result; err != nil {
		t.Fatal(err)
	}
	expect(t, s.Proxy.Dial(t), "GET counter", harness.Bulk(fmt.Sprint(clients*each)))
}

func TestAWatchThatCanNoLongerSeeItsKeyAborts(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c, other := s.Proxy.Dial(t), s.Proxy.Dial(t)
	slot := slotmap.Slot("w")
	elsewhere := func() *harness.Node { return s.Cluster.OtherPrimary(t, s.Cluster.Owner(t, slot)) }

	for _, queued := range []string{"SET w mine", "GET unrelated"} {
		run(t, c, "DEL w; WATCH w")
		s.Cluster.MoveSlot(t, slot, elsewhere())
		other.Must("SET", "w", "theirs")
		expect(t, c, "MULTI; "+queued+"; EXEC", aborted)
	}

	// The watched key is made on the importing node, while the key to write is still on the old one.
	run(t, c, "DEL w; SET {w}x 1; WATCH w")
	migration := s.Cluster.BeginMigration(t, slot, elsewhere())
	other.Must("SET", "w", "theirs")
	expect(t, c, "MULTI; INCR {w}x; EXEC", aborted)
	// A watch on the importing node works.
	expect(t, c, "WATCH w; MULTI; APPEND w !; EXEC", harness.Array(harness.Int(7)))
	run(t, c, "WATCH w")
	other.Must("SET", "w", "again")
	expect(t, c, "MULTI; APPEND w !; EXEC", aborted)
	migration.Finish(t)

	run(t, c, "WATCH w")
	owner := harness.Dial(t, s.Cluster.Owner(t, slot).Addr())
	for line := range strings.Lines(owner.Must("CLIENT", "LIST").Text()) {
		if strings.Contains(line, " watch=1 ") {
			owner.Must("CLIENT", "KILL", "ID", strings.TrimPrefix(strings.Fields(line)[0], "id="))
		}
	}
	expect(t, c, "MULTI; INCR {w}x; EXEC", aborted)
	expect(t, c, "MGET w {w}x", harness.Array(harness.Bulk("again"), harness.Bulk("1")))
}

func TestUnderSplitAWatchInAnySlotStopsEveryWrite(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	proxy := splitProxy(t, s.Cluster)
	c, other := proxy.Dial(t), proxy.Dial(t)
	for _, changed := range []string{"a", "b", "c"} {
		run(t, c, "FLUSHALL; WATCH a b c")
		other.Must("SET", changed, "theirs")
		expect(t, c, "MULTI; SET d 1; SET a 1; SET b 1; RENAME a e; EXEC", aborted)
		expectKeys(t, s.Cluster, changed)
	}
	expect(t, c, "WATCH a b c; MULTI; RENAME c a; APPEND a !; SET b 1; EXEC", harness.Array(harness.OK, harness.Int(7), harness.OK))
}

// fill makes a node refuse writes that need memory, until the test ends.
func fill(t *testing.T, node *harness.Node) {
	harness.On(t, node, "CONFIG", "SET", "maxmemory", "1")
	t.Cleanup(func() { harness.Dial(t, node.Addr()).Must("CONFIG", "SET", "maxmemory", "0") })
}

func TestAPartialFailureSaysWhichPartRan(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c, full := splitProxy(t, s.Cluster).Dial(t), s.Cluster.OtherPrimary(t, s.Cluster.OwnerOf(t, "a"))
	b := s.Cluster.KeyOn(t, full, "b")
	fill(t, full)
	expectError(t, c, "MULTI; SET a 1; SET "+b+" 1; INCR a; PUBLISH news done; EXEC", "ERR the transaction was cut short",
		fmt.Sprintf("Ran: commands (1, 3) in slot %d. Failed: command 2 in slot %d. Nothing else", slotmap.Slot("a"), slotmap.Slot(b)), "maxmemory")
	expect(t, c, "GET a", harness.Bulk("2"))
	expectError(t, c, "MULTI; GET a; SET "+b+" 1; EXEC", "EXECABORT", "OOM")
	expectKeys(t, s.Cluster, "a")
}

func TestExplainRunsNothing(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c := s.Proxy.Dial(t)
	for command, want := range map[string]string{
		"SET a 1": "Send SET a 1  slot=15495 shard=", "SUNIONSTORE d a b": "Hold a for reading", "FLUSHALL": "Broadcast FLUSHALL",
		"EVAL redis.call('SET','a',1) 2 a b": "Hold a for writing", "MULTI SET a 1 ; GET b": "Transaction", "MULTI SET a 1 ; SET b 1": "Transaction", "MULTI": "Handle MULTI",
		"MSET a 1 b 2": "Hold a for writing, b for writing", "BITOP OR d a b": "Hold a for reading",
	} {
		if lines := c.Must("BITSPAN.EXPLAIN", strings.Fields(command)).Texts(); !strings.HasPrefix(lines[0], want) {
			t.Errorf("%s: got %q, want %s", command, lines, want)
		}
	}
	expectError(t, c, "BITSPAN.EXPLAIN NOPE", "ERR unknown command")
	expectKeys(t, s.Cluster)
}
