package hold

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/hold/protocol"
	"github.com/bitspan/bitspan/proxy/hold/table"
	"github.com/bitspan/bitspan/slotmap"
)

// world is a lone proxy's driver with scripted nodes in the place of its links. Slot 1 has a node of its own.
type world struct {
	*driver
	// due is what the nodes have yet to answer, and sent has a line for each request that they got.
	due  []func()
	sent []string
	// replies has the reply to a request, by its line. Any other gets OK for each of its commands.
	replies map[string]string
}

func newWorld(t *testing.T) *world {
	loop, err := reactor.New()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		loop.Stop()
		_ = loop.Run() // which closes it
	})
	m := &Manager{config: Config{Wrote: func([]uint64) {}}, draining: map[int][]*table.Entry{}}
	m.driver.Manager = m
	w := &world{driver: &m.driver}
	m.machine = protocol.New(leastID, slotmap.Slots, w)
	m.Gate(loop)
	m.machine.SetNodes([]string{"first", "second"})
	w.settle()
	return w
}

func (w *world) settle() {
	for w.machine.Flush(); len(w.due) > 0; w.machine.Flush() {
		due := w.due
		w.due = nil
		for _, answer := range due {
			answer()
		}
	}
	w.gate.Work()
}

func (*world) Owner(slot int) string {
	return map[bool]string{false: "first", true: "second"}[slot == 1]
}
func (*world) Wake()         {}
func (*world) Opened(string) {}

func (w *world) Dial(addr string, _ uint64) {
	w.due = append(w.due, func() { w.machine.Connected(addr) })
}

func (w *world) List(addr string, _ []int64) {
	w.due = append(w.due, func() { w.machine.Listed(addr, nil, true) })
}

func (w *world) Send(r *protocol.Request) {
	x := &exchange{s: &session{d: w.driver}, r: r, proto: resp.RESP2}
	wire, _ := new(encoder).encode(x)
	commands, _ := split(wire, 0)
	line, reply := show(commands), string(resp.OK)
	switch {
	case r.Op == protocol.Scan:
		reply = "*0\r\n"
	case r.Forced:
		reply = string(resp.AppendElems(nil, slices.Repeat([]resp.Value{resp.AppendElems(nil, okReplies)}, 2)))
	case !x.bare:
		reply = string(resp.AppendElems(nil, slices.Repeat([]resp.Value{resp.OK}, len(commands)-2)))
	}
	if r.Op != protocol.Scan {
		w.sent = append(w.sent, line)
	}
	w.due = append(w.due, func() { x.Receive([]byte(cmp.Or(w.replies[line], reply)), true, "") })
}

// show has a pending key's slot in the place of its name and its fields.
func show(commands []resp.Args) string {
	var lines []string
	for _, args := range commands {
		if at := slices.IndexFunc(args, slotmap.Reserved); at >= 0 {
			args = resp.Command(args[0], slotmap.Slot(args[at]))
		}
		lines = append(lines, string(bytes.Join(args, []byte(" "))))
	}
	return strings.Join(lines, "; ")
}

func (w *world) acquire(key string, slot int, mode Mode) (h *Hold, granted *bool) {
	granted = new(bool)
	h, *granted = w.gate.Acquire([]Claim{{Key: []byte(key), Slot: slot, Mode: mode}}, time.Now().Add(time.Hour), func(err error) { *granted = err == nil })
	return h, granted
}

func TestATransactionSendsTheseRequests(t *testing.T) {
	set := func(slot int, key string, temporary ...Temporary) Part {
		return Part{Slot: slot, Commands: []resp.Args{resp.Command("SET", key, 1)}, Write: true, Temporary: temporary}
	}
	two, large := []Part{set(0, "a"), set(1, "b")}, []Part{set(0, "a", Temporary{Name: "t", Value: []byte("large")}), set(1, "b")}
	const (
		full     = "-OOM full\r\n"
		marked   = "MULTI; SET a 1; HSET 0; EXEC | MULTI; SET b 1; HSET 1; EXEC"
		withKey  = "MULTI; SET t large; HSET 0; EXEC | HSET 1"
		clearKey = "MULTI; UNLINK t; HDEL 0; EXEC"
	)
	for name, test := range map[string]struct {
		Transaction
		replies map[string]string
		want    string
		err     error
	}{
		"marked":     {Transaction: Transaction{Parts: two}, want: "HSET 0 | HSET 1 | " + marked + " | HDEL 0 | HDEL 1"},
		"repeatable": {Transaction: Transaction{Parts: two, Repeatable: true}, want: "HSET 0 | HSET 1 | SET a 1 | SET b 1 | HDEL 0 | HDEL 1"},
		"another database": {
			Transaction: Transaction{Parts: two[:1], DB: 3}, want: "HSET 0 | MULTI; SELECT 3; SET a 1; SELECT 0; HSET 0; EXEC | HDEL 0",
		},
		"a temporary key": {Transaction: Transaction{Parts: large, Repeatable: true}, want: withKey + " | " + marked + " | " + clearKey + " | HDEL 1"},
		"a full shard": {
			Transaction: Transaction{Parts: large}, replies: map[string]string{"HSET 1": full}, want: withKey + " | " + clearKey, err: resp.Error("OOM full"),
		},
		"full after the first write": {
			Transaction: Transaction{Parts: two}, replies: map[string]string{"MULTI; SET b 1; HSET 1; EXEC": full},
			want: "HSET 0 | HSET 1 | " + marked + " | EVAL 1 | HDEL 0 | HDEL 1",
		},
	} {
		w := newWorld(t)
		w.replies = test.replies
		h, _ := w.acquire("a", 0, Commit)
		txn, err := encode(&test.Transaction, 1<<20)
		if err != nil {
			t.Fatal(err)
		}
		h.answered = false
		w.machine.Commit(h.inner, txn)
		w.settle()
		if got := strings.Join(w.sent, " | "); got != test.want || !h.answered || !errors.Is(h.err, test.err) {
			t.Errorf("%s:\n got %s, and %v\nwant %s, and %v", name, got, h.err, test.want, test.err)
		}
	}
}

func TestAHoldWaitsForForwardedCommandsAndKeepsLaterOnesBack(t *testing.T) {
	w := newWorld(t)
	if !w.gate.Enter(7) {
		t.Fatal("a command was kept back with no hold")
	}
	h, held := w.acquire("a", 7, Exclusive)
	_, otherKey := w.acquire("b", 7, Get)
	_, sameKey := w.acquire("a", 7, Get)
	w.settle()
	if *held || w.gate.Enter(7) || !w.gate.Enter(8) || !*otherKey {
		t.Fatalf("with a command in flight, the hold is granted: %v; a read of another key: %v", *held, *otherKey)
	}
	w.gate.Leave(7)
	w.settle()
	if !*held || *sameKey {
		t.Fatalf("once it has left, the hold is granted: %v; a read of its key: %v", *held, *sameKey)
	}
	h.Release()
	w.settle()
	if !*sameKey {
		t.Error("a read still waits after the release")
	}
}

func TestOnlyProxiesAreMembers(t *testing.T) {
	const id = "hio94mrrlk3k" // leastID
	links, hosts := parseLinks("id=3 addr=10.0.0.1:5 name=bitspan:" + id + " db=0\n" +
		"id=4 addr=[::1]:5 name=bitspan:" + id + ":z db=0\n" +
		"id=5 addr=10.0.0.2:5 name=bitspan:cli db=0\n" +
		"id=6 addr=10.0.0.3:5 name= lib-name=x name=bitspan:" + id + "\n")
	if want := []protocol.Link{{ID: 3, Proxy: leastID}, {ID: 4, Proxy: leastID, Session: 35}}; !slices.Equal(links, want) || hosts[leastID] != "[::1]" {
		t.Errorf("got %v at %v", links, hosts)
	}
}

func TestWritesThatNoRecordCouldHoldAreRefused(t *testing.T) {
	part := Part{Commands: []resp.Args{resp.Command("SET", "a", make([]byte, 1<<20))}, Write: true}
	if _, err := encode(&Transaction{Parts: []Part{part}}, 1<<20); err == nil || !strings.Contains(err.Error(), "proto-max-bulk-len") {
		t.Errorf("got %v", err)
	}
}
