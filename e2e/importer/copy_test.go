package importer

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/e2e/importer/rig"
)

func TestKeysExpiriesAndFunctionsReachAProxy(t *testing.T) {
	for _, pair := range [][2]harness.Engine{
		{harness.Redis88, harness.Redis88}, {harness.Redis72, harness.Valkey91}, {harness.Valkey91, harness.Valkey91},
	} {
		t.Run(fmt.Sprint(pair), func(t *testing.T) {
			target := harness.Shared(t, pair[1])
			source := harness.StartStandalone(t, harness.Options{Engine: pair[0]})
			rig.Fill(t, source.Client(), keys)
			rig.FillLarge(t, source.Client(), "large", 5_000_000)
			client := harness.Dial(t, source.Addr())
			client.Must("EXPIRE", "large", 3600)
			client.Must("SET", "", "", "PXAT", int64(1)<<60)
			client.Must("COPY", "large", "\x00\xff \r\n")
			client.Must("FUNCTION", "LOAD", library)
			client.Must("HSET", "session", "token", 1, "user", 2)
			if pair[0] != harness.Redis72 {
				client.Must("HEXPIRE", "session", 3600, "FIELDS", 1, "token")
			}
			if pair[0] == harness.Redis88 {
				client.Must("ARSET", "array", 7, "x")
			}
			checkSource := untouched(t, source)

			rig.Start(t, "redis://"+source.Addr(), "redis://"+target.Proxy.Addr).Succeeds("done in", "1 function library")
			n := rig.Equal(t, 0, nodes(source), target.Cluster.Nodes)
			proxy := target.Proxy.Dial(t)
			t.Cleanup(func() { proxy.Must("FUNCTION", "FLUSH") })
			proxy.Same(client, "FCALL", "greet", 0)
			if pair[0] != harness.Redis72 {
				proxy.Same(client, "HPEXPIRETIME", "session", "FIELDS", 2, "token", "user")
			}
			rig.Start(t, source.Addr(), target.Proxy.Addr, "--verify").Succeeds(fmt.Sprintf("both sides are equal: 5,%03d keys", n-keys))
			checkSource()
		})
	}
}

func TestMemoryDoesNotGrowWithValues(t *testing.T) {
	t.Parallel()
	const large, limit = 100_000_000, 80 << 20
	source, target := standalone(t), standalone(t)
	rig.FillLarge(t, source.Client(), "large", large)
	rig.FillLarge(t, source.Client(), "medium", 1_000_000)
	for i := range 100 {
		harness.On(t, source, "COPY", "medium", i)
	}
	run := rig.Options{Binary: harness.PlainBinary(t)}.Start(t, "--from", source.Addr(), "--to", target.Addr(), "--follow")
	run.Await("caught up")
	if peak := run.PeakRSS(); peak > limit {
		t.Errorf("the import took %d bytes", peak)
	}
	run.Finish()
	rig.Equal(t, 0, nodes(source), nodes(target))
}

func TestRatesAreKept(t *testing.T) {
	t.Parallel()
	source := standalone(t)
	rig.Fill(t, source.Client(), 1000)
	rig.FillLarge(t, source.Client(), "large", 1_000_000)
	for _, limit := range []string{"--rate=1000", "--bandwidth=1MB"} {
		target, began := standalone(t), time.Now()
		rig.Start(t, source.Addr(), target.Addr(), limit, "--progress=50ms").Succeeds("copying: ", " of about 1,001 keys", "done in")
		// The first tenth of a second's worth is a burst.
		if took := time.Since(began); took < 900*time.Millisecond {
			t.Errorf("with %s it took only %s", limit, took)
		}
		rig.Equal(t, 0, nodes(source), nodes(target))
	}
}

func TestASecondRunCompletesAnInterruptedOne(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		t.Run(signal.String(), func(t *testing.T) {
			source, target := filled(t), harness.Shared(t, harness.Redis88)
			writer, proxy := rig.StartWriter(t, source.Client(), keys), target.Proxy.Dial(t)
			first := rig.Start(t, source.Addr(), target.Proxy.Addr, "--follow", "--rate=1000")
			harness.Until(t, "some keys are copied", func() bool { return proxy.Must("DBSIZE").Int() > 200 })
			first.Signal(signal)
			first.Fails()
			writer.Await()

			rig.Start(t, standalone(t).Addr(), target.Proxy.Addr).Fails("nothing was copied", "unfinished import of", source.Addr())
			second := rig.Start(t, source.Addr(), target.Proxy.Addr, "--follow")
			second.Await("unfinished import of this source", "caught up")
			writer.Stop()
			second.Finish()
			rig.Equal(t, 0, nodes(source), target.Cluster.Nodes)

			// After the cut-over, the same command must not undo what the clients write.
			proxy.Must("SET", "newer", 1)
			rig.Start(t, source.Addr(), target.Proxy.Addr, "--follow").Fails("nothing was copied: the target has")
			proxy.Expect(harness.Bulk("1"), "GET", "newer")
		})
	}
}

func TestReplaceMakesAUsedTargetEqual(t *testing.T) {
	t.Parallel()
	source, target := filled(t), standalone(t)
	harness.On(t, target, "MSET", rig.Key(0), "old", "other", 1)
	database(t, target, 2).Set(t.Context(), "elsewhere", 1, 0)
	checkTarget := untouched(t, target)
	rig.Start(t, source.Addr(), target.Addr()).Fails("nothing was copied: the target has 3 keys", "--replace")
	checkTarget()
	rig.Start(t, source.Addr(), target.Addr(), "--replace").Succeeds()
	rig.Equal(t, 0, nodes(source), nodes(target))
	if keyspace := harness.Info(t, target, "db2"); keyspace != "" {
		t.Errorf("database 2 still has %s", keyspace)
	}
}

func TestANamedDatabaseIsCopiedAlone(t *testing.T) {
	t.Parallel()
	source, target := standalone(t), standalone(t)
	harness.On(t, source, "SET", "zero", 0)
	harness.On(t, target, "SET", "kept", 1)
	rig.Fill(t, database(t, source, 3), 10)
	rig.FillLarge(t, database(t, source, 3), "large", 5_000_000)
	rig.Start(t, "redis://"+source.Addr()+"/3", "redis://"+target.Addr()+"/5", "--replace").Succeeds("copied 11 keys")
	harness.On(t, target, "SWAPDB", 3, 5)
	rig.Equal(t, 3, nodes(source), nodes(target))
	harness.Dial(t, target.Addr()).Expect(harness.Array(harness.Bulk("kept")), "KEYS", "*")
}

// Redis 6 has neither command.
func TestASourceWithoutPexpiretimeOrFunctionsIsCopied(t *testing.T) {
	t.Parallel()
	source, target := filled(t, `rename-command PEXPIRETIME ""`, `rename-command FUNCTION ""`), standalone(t)
	rig.Start(t, source.Addr(), target.Addr()).Succeeds("copied 5,000 keys")
	from, to := harness.Dial(t, source.Addr()), harness.Dial(t, target.Addr())
	to.Expect(harness.Int(-1), "EXPIRETIME", rig.Key(1))
	if early := from.Must("EXPIRETIME", rig.Key(0)).Int() - to.Must("EXPIRETIME", rig.Key(0)).Int(); early < 0 || early > 5 {
		t.Errorf("the key expires %d s early", early)
	}
}

func TestASourceAtMaxmemoryIsCopiedAndItsKeysStayIdle(t *testing.T) {
	t.Parallel()
	source, target := harness.StartStandalone(t, harness.Options{Engine: harness.Redis72}), standalone(t)
	client := harness.Dial(t, source.Addr())
	client.Must("SET", "new", 1)
	client.Must("RESTORE", "idle", 0, client.Must("DUMP", "new").Text(), "IDLETIME", 1000)
	client.Must("CONFIG", "SET", "maxmemory", 1)
	rig.Start(t, source.Addr(), target.Addr()).Succeeds()
	if idle := client.Must("OBJECT", "IDLETIME", "idle").Int(); idle < 999 {
		t.Errorf("the key has been idle for %d s", idle)
	}
	rig.Equal(t, 0, nodes(source), nodes(target))
}

func TestALinkThatIsCutInALargeValueIsMadeAgain(t *testing.T) {
	t.Parallel()
	source, target := standalone(t), standalone(t)
	harness.On(t, source, "SET", "small", 1)
	from, to := harness.StartRelay(t, source.Addr()), harness.StartRelay(t, target.Addr())
	run := rig.Start(t, from.Addr, to.Addr, "--follow")
	run.Await("caught up")
	harness.On(t, source, "CONFIG", "SET", "rdbcompression", "no")
	cut := from.CutReply("DUMP\r\n$5\r\nfirst", 2_000_000)
	harness.On(t, source, "SET", "first", strings.Repeat("x", 6_000_000))
	harness.Await(t, "the link to the source is cut", cut)
	awaitReply(t, harness.Dial(t, target.Addr()), harness.Int(6_000_000), "STRLEN", "first")
	cut = to.CutReply("RESTORE\r\n$6\r\nsecond", 0)
	harness.On(t, source, "RENAME", "first", "second")
	harness.Await(t, "the link to the target is cut", cut)
	run.Finish()
	rig.Equal(t, 0, nodes(source), nodes(target))
}
