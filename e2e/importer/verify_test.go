package importer

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/e2e/importer/rig"
)

// fillLong writes values of several pages, whose DUMPs differ between servers.
func fillLong(client *harness.Client, prefix string) {
	var commands []harness.Command
	for i := 1; i <= 1200; i++ {
		member := fmt.Sprint("member ", i)
		commands = append(commands,
			harness.Command{"RPUSH", prefix + "list", member}, harness.Command{"SADD", prefix + "set", member},
			harness.Command{"HSET", prefix + "hash", member, i}, harness.Command{"ZADD", prefix + "zset", float64(i) / 10, member},
			harness.Command{"XADD", prefix + "stream", i, "n", i})
	}
	client.Pipeline(commands...)
	client.Must("SETRANGE", prefix+"string", 5_000_000, "x")
	client.Must("XGROUP", "CREATE", prefix+"stream", "group", 0)
	client.Must("XREADGROUP", "GROUP", "group", "consumer", "STREAMS", prefix+"stream", ">")
}

func TestVerifyNamesEachKindOfDifference(t *testing.T) {
	t.Parallel()
	source, target := standalone(t), standalone(t, "rdbcompression no")
	from, to := harness.Dial(t, source.Addr()), harness.Dial(t, target.Addr())
	fillLong(from, "")
	fillLong(from, "2:")
	from.Must("MSET", "missing", 1, "type", 1, "short", 1, "persistent", 1)
	from.Must("SET", "expiring", 1, "PXAT", int64(1)<<50)
	from.Must("FUNCTION", "LOAD", library)
	rig.Start(t, source.Addr(), target.Addr()).Succeeds()
	rig.Start(t, source.Addr(), target.Addr(), "--verify").Succeeds("both sides are equal: 17 keys")

	to.Pipeline(harness.Command{"DEL", "type"}, harness.Command{"SREM", "set", "member 1200"})
	const value, expiry = "has another value", "has another expiry"
	changes := []struct {
		command harness.Command
		key     string
		want    string
	}{
		{harness.Command{"DEL", "missing"}, "missing", "is missing"},
		{harness.Command{"SET", "extra", 1}, "extra", "is only on the target"},
		{harness.Command{"EXPIRE", "persistent", 3600}, "persistent", expiry},
		{harness.Command{"PEXPIREAT", "expiring", int64(1)<<50 + 1}, "expiring", expiry},
		{harness.Command{"RPUSH", "type", 1}, "type", value},
		{harness.Command{"SET", "short", 2}, "short", value},
		{harness.Command{"SETRANGE", "string", 5_000_000, "y"}, "string", value},
		{harness.Command{"LSET", "list", -1, "y"}, "list", value},
		{harness.Command{"SADD", "set", "y"}, "set", value},
		{harness.Command{"SADD", "2:set", "y"}, "2:set", value},
		{harness.Command{"HSET", "hash", "member 700", "y"}, "hash", value},
		{harness.Command{"HEXPIRE", "2:hash", 3600, "FIELDS", 1, "member 700"}, "2:hash", value},
		{harness.Command{"ZINCRBY", "zset", 1e-9, "member 1200"}, "zset", value},
		{harness.Command{"XDEL", "stream", 1100}, "stream", value},
		{harness.Command{"XACK", "2:stream", "group", 1100}, "2:stream", value},
	}
	for _, change := range changes {
		to.Must(change.command...)
	}
	to.Must("FUNCTION", "LOAD", "REPLACE", strings.Replace(library, "hello", "goodbye", 1))
	checkTarget := untouched(t, target)
	run := rig.Start(t, source.Addr(), target.Addr(), "--verify")
	run.Fails(`the function library "greetings"`, fmt.Sprintf("not equal: %d differences", len(changes)+1))
	for _, change := range changes {
		run.Await(fmt.Sprintf("the key %q of database 0 %s", change.key, change.want))
	}
	checkTarget()
}

func TestVerifyDoesNotCallEqualWhatItCannotCompare(t *testing.T) {
	t.Parallel()
	source, target := standalone(t), standalone(t)
	harness.On(t, source, "VADD", "vectors", "VALUES", 2, 1, 2, "a")
	harness.On(t, target, "VADD", "vectors", "VALUES", 2, 1, 2, "b")
	rig.Start(t, source.Addr(), target.Addr(), "--verify").Succeeds(`"vectors"`, "the values of 1 key could not be compared")
}
