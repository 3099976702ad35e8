package importer

import (
	"strings"
	"syscall"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/e2e/importer/rig"
)

func TestBothSidesEndEqualUnderAWriterAndCutLinks(t *testing.T) {
	source, target := filled(t), harness.Shared(t, harness.Redis88)
	relay, writer := harness.StartRelay(t, source.Addr()), rig.StartWriter(t, source.Client(), keys)
	cut := relay.CutReply("scan", 100)
	run := rig.Start(t, relay.Addr, target.Proxy.Addr, "--follow", "--verify")
	harness.Await(t, "a scan is cut", cut)
	run.Await("caught up")
	writer.Await()

	// The invalidations of these writes are lost with the link.
	relay.Hold()
	writer.Await()
	relay.Cut()
	relay.Release()
	run.Await("was lost", "caught up")
	writer.Await()
	writer.Stop()
	run.Finish()
	run.Await("both sides are equal")
	rig.Equal(t, 0, nodes(source), target.Cluster.Nodes)
	if strings.Contains(run.Output(), "while finishing") {
		t.Error("it warns of writes after the writer has stopped")
	}
}

func TestCtrlCWaitsForASourceThatIsSilent(t *testing.T) {
	t.Parallel()
	source, target := filled(t), standalone(t)
	relay := harness.StartRelay(t, source.Addr())
	run := rig.Start(t, relay.Addr, target.Addr(), "--follow", "--timeout=2s")
	run.Await("caught up")
	relay.Hold()
	harness.On(t, source, "DEL", rig.Key(1))
	run.Signal(syscall.SIGINT)
	run.Await("was lost")
	relay.Release()
	run.Succeeds()
	rig.Equal(t, 0, nodes(source), nodes(target))
}

func TestASourceThatStaysAwayFailsTheImport(t *testing.T) {
	t.Parallel()
	source, target := filled(t), standalone(t)
	run := rig.Start(t, source.Addr(), target.Addr(), "--follow", "--retry-for=100ms")
	run.Await("caught up")
	source.Kill()
	run.Fails("the import is not complete", "the source ("+source.Addr())
	harness.Dial(t, target.Addr()).Expect(harness.Int(keys+1), "DBSIZE")
}

func TestFlushesSwapsNewDatabasesAndFunctionsAreFollowed(t *testing.T) {
	t.Parallel()
	source, target := filled(t), standalone(t)
	from, to := harness.Dial(t, source.Addr()), harness.Dial(t, target.Addr())
	run := rig.Start(t, source.Addr(), target.Addr(), "--follow")
	run.Await("caught up")

	from.Must("FLUSHALL")
	from.Must("MSET", "a", 1, "b", 2)
	run.Await("was flushed", "caught up")
	to.Expect(harness.Int(2), "EXISTS", "a", "b", rig.Key(0))

	from.Must("MOVE", "a", 4)
	from.Must("FUNCTION", "LOAD", library)
	run.Await("uses another database", "caught up")
	rig.Equal(t, 4, nodes(source), nodes(target))
	to.Same(from, "FCALL", "greet", 0)

	from.Must("SET", "\x00\xff \r\n", 1)
	awaitReply(t, to, harness.Bulk("1"), "GET", "\x00\xff \r\n")
	from.Must("FUNCTION", "DELETE", "greetings")
	awaitReply(t, to, harness.Array(), "FUNCTION", "LIST")
	from.Must("SWAPDB", 0, 4)
	run.Finish()
	rig.Equal(t, 0, nodes(source), nodes(target))
	rig.Equal(t, 4, nodes(source), nodes(target))
}

// Key tracking says nothing of these commands.
func TestConsumerGroupsAreCurrentAtTheEnd(t *testing.T) {
	t.Parallel()
	source, target := standalone(t), standalone(t)
	from, to := harness.Dial(t, source.Addr()), harness.Dial(t, target.Addr())
	from.Must("XADD", "jobs", "1-1", "n", 1)
	from.Must("XADD", "jobs", "1-2", "n", 2)
	run := rig.Start(t, source.Addr(), target.Addr(), "--follow")
	run.Await("caught up")
	from.Must("XGROUP", "CREATE", "jobs", "workers", 0)
	from.Must("XREADGROUP", "GROUP", "workers", "w1", "STREAMS", "jobs", ">")
	from.Must("XACK", "jobs", "workers", "1-1")
	run.Finish()
	to.Same(from, "XINFO", "STREAM", "jobs", "FULL")
}

func TestCtrlCUnderAWriterFails(t *testing.T) {
	t.Parallel()
	source, target := filled(t), standalone(t)
	writer := rig.StartWriter(t, source.Client(), keys)
	run := rig.Start(t, source.Addr(), target.Addr(), "--follow")
	run.Await("caught up")
	harness.On(t, source, "SET", "before", 1)
	run.Signal(syscall.SIGINT)
	run.Fails("not complete", "the source is still being written", `such as "key:`)
	harness.Dial(t, target.Addr()).Expect(harness.Bulk("1"), "GET", "before")

	writer.Stop()
	run = rig.Start(t, source.Addr(), target.Addr(), "--follow")
	run.Await("caught up")
	run.Finish()
	rig.Equal(t, 0, nodes(source), nodes(target))
}

func TestAWriteThatIsAnnouncedLateIsCopiedAndFailsNothing(t *testing.T) {
	t.Parallel()
	source, target := standalone(t), standalone(t)
	relay := harness.StartRelay(t, source.Addr())
	run := rig.Start(t, relay.Addr, target.Addr(), "--follow")
	run.Await("caught up")
	scanning := relay.HoldReply("scan", 0) // for streams, once the changes up to Ctrl-C are copied
	run.Signal(syscall.SIGINT)
	harness.Await(t, "the import is finishing", scanning)
	harness.On(t, source, "SET", "late", 1)
	relay.Release()
	run.Succeeds(`"late", changed while finishing`, "done in")
	rig.Equal(t, 0, nodes(source), nodes(target))
}

func TestHashFieldsThatExpireAreNoWrites(t *testing.T) {
	t.Parallel()
	for _, engine := range []harness.Engine{harness.Redis88, harness.Valkey91} {
		source, target := harness.StartStandalone(t, harness.Options{Engine: engine}), harness.StartStandalone(t, harness.Options{Engine: engine})
		harness.On(t, source, "EVAL", "for i = 1, 600 do redis.call('HSETEX', 'h', 'PX', i * 100, 'FIELDS', 1, i, 1) end return 1", 0)
		run := rig.Start(t, source.Addr(), target.Addr(), "--follow")
		run.Await("caught up")
		run.Finish()
	}
}

func TestATargetThatLosesKeysFailsTheImport(t *testing.T) {
	t.Parallel()
	source, target := filled(t), standalone(t)
	run := rig.Start(t, source.Addr(), target.Addr(), "--follow")
	run.Await("caught up")
	harness.On(t, target, "FLUSHALL")
	run.Signal(syscall.SIGINT)
	run.Fails("it was flushed")

	rig.FillLarge(t, source.Client(), "large", 1_000_000)
	for i := range 20 {
		harness.On(t, source, "COPY", "large", i)
		harness.On(t, source, "EXPIRE", i, 3600)
	}
	rig.Start(t, source.Addr(), standalone(t, "maxmemory 16mb", "maxmemory-policy volatile-ttl").Addr()).Fails("the target has evicted")
	rig.Start(t, source.Addr(), standalone(t, "maxmemory 16mb").Addr()).Fails("not complete", "OOM")
}

func TestANewerImportStopsAnOlderOne(t *testing.T) {
	t.Parallel()
	source, target := filled(t), standalone(t)
	older := rig.Start(t, source.Addr(), target.Addr(), "--follow")
	older.Await("caught up")
	newer := rig.Start(t, source.Addr(), target.Addr(), "--follow")
	older.Fails("another import has started")
	newer.Await("caught up")
	newer.Finish()
	rig.Equal(t, 0, nodes(source), nodes(target))
}
