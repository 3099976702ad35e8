package atomic

import (
	"encoding/binary"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

// storeRecord writes a record of version 1 by hand, since every later release has to read it.
func storeRecord(t *testing.T, c *harness.Cluster, name string, kind byte, slot int, slots []int, commands ...harness.Command) {
	record := []byte{1, kind}
	add := func(numbers ...int) {
		for _, n := range numbers {
			record = binary.AppendUvarint(record, uint64(n))
		}
	}
	const proxy, hold, db, order, grows, noText = 7, 1, 0, 1, 0, 0
	add(proxy, hold, db, order, grows, len(slots))
	add(slots...)
	add(noText, 0, noText, min(len(commands), 1)) // it replaces none, and has no rest
	if wire := harness.Encode(commands...); len(commands) > 0 {
		add(slot, len(commands), len(wire))
		record = append(record, wire...)
	}
	harness.On(t, c.Owner(t, slot), "HSET", "{"+slotmap.Tag(slot)+"}bitspan:tmp:pending", name, record)
}

func TestAProxyThatStartsSettlesStoredRecords(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	a, b, _ := keysOn(t, c, "stored")
	slots := []int{slotmap.Slot(a), slotmap.Slot(b)}
	add := func(key string, n int) harness.Command { return harness.Command{"INCRBY", key, n} }

	storeRecord(t, c, "decided", 'd', slots[0], slots)
	storeRecord(t, c, "decided", 'p', slots[1], slots[:1], add(b, 1))
	storeRecord(t, c, "undecided", 'p', slots[0], slots, add(a, 10))
	storeRecord(t, c, "undecided", 'p', slots[1], slots[:1], add(b, 10))
	storeRecord(t, c, "whole", 'r', slots[0], slots, harness.Command{"SET", a, "repeated"})
	storeRecord(t, c, "whole", 'r', slots[1], slots, harness.Command{"SET", "{" + b + "}2", "repeated"})
	storeRecord(t, c, "incomplete", 'r', slots[1], slots, harness.Command{"SET", b, "void"})
	storeRecord(t, c, "forged", 'r', slots[0], slots[:1], harness.Command{"ACL", "SETUSER", "forged"})

	client := harness.StartProxy(t, c).Dial(t)
	client.Expect(harness.Array(harness.Bulk("repeated"), harness.Bulk("1"), harness.Bulk("repeated")), "MGET", a, b, "{"+b+"}2")
	if users := harness.On(t, c.Nodes[0], "ACL", "USERS").([]any); len(users) != 1 {
		t.Errorf("recovery has run a command without keys: the users are %v", users)
	}
}
