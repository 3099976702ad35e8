package atomic

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/bitspan/bitspan/e2e/harness"
)

// The model is one Redis with a few keys, each a 32-bit register or missing. Since its state is all the keys, a history
// that is linearizable in it is strictly serializable.

const (
	keyCount = 4
	missing  = -1
)

type (
	state [keyCount]int64
	kind  int
	// operation works on up to three different keys. A transfer that has read its keys has their values in seen.
	operation struct {
		kind    kind
		a, b, c int
		value   uint32
		seen    [2]int64
	}
	// result is the numbers in a reply. A nil one is not known.
	result []int64
)

const (
	get kind = iota
	set
	increment
	mset
	del
	snapshot      // MULTI; GET a; GET b; GET c; EXEC
	incrementBoth // MULTI; increment a; increment b; GET c; EXEC
	transfer      // WATCH a b; GET a; GET b; MULTI; SET a; SET b; EXEC
	rename
	bitop
	twoStages    // MULTI; increment a; BITOP XOR c a b; EXEC
	swap         // a script that swaps a and b, and increments c, which it has not declared
	scriptedRead // a script that reads a, b and c, and has declared none
	queuedSwap   // MULTI; increment a; that swap; EXEC
	kinds
)

func randomOperation(random *rand.Rand) operation {
	keys := random.Perm(keyCount)
	return operation{kind: kind(random.IntN(int(kinds))), a: keys[0], b: keys[1], c: keys[2], value: random.Uint32()}
}

func add(register int64, n uint32) int64 { return int64(uint32(max(register, 0)) + n) }

func exists(register int64) int64 { return min(register+1, 1) }

func (s *state) xor(o operation) int64 {
	if s[o.c] = max(s[o.a], 0) ^ max(s[o.b], 0); s[o.a] == missing && s[o.b] == missing {
		s[o.c] = missing
	}
	return 4 * exists(s[o.c])
}

func (s *state) run(o operation) result {
	switch o.kind {
	case get:
		return result{s[o.a]}
	case set:
		s[o.a] = int64(o.value)
	case increment:
		s[o.a] = add(s[o.a], 1)
		return result{s[o.a]}
	case mset:
		s[o.a], s[o.b], s[o.c] = int64(o.value), int64(o.value), int64(o.value)
	case del:
		count := exists(s[o.a]) + exists(s[o.b])
		s[o.a], s[o.b] = missing, missing
		return result{count}
	case snapshot:
		return result{s[o.a], s[o.b], s[o.c]}
	case incrementBoth:
		s[o.a], s[o.b] = add(s[o.a], 1), add(s[o.b], 1)
		return result{s[o.a], s[o.b], s[o.c]}
	case transfer:
		if o.seen != [2]int64{s[o.a], s[o.b]} {
			return result{missing}
		}
		s[o.a], s[o.b] = add(s[o.a], -o.value), add(s[o.b], o.value)
	case rename:
		if s[o.a] == missing {
			return result{missing}
		}
		s[o.a], s[o.b] = missing, s[o.a]
	case bitop:
		return result{s.xor(o)}
	case scriptedRead:
		return result{s[o.a], s[o.b], s[o.c]}
	case swap:
		s[o.a], s[o.b], s[o.c] = s[o.b], s[o.a], add(s[o.c], 1)
		return result{s[o.a], s[o.c]}
	case queuedSwap:
		s[o.a] = add(s[o.a], 1)
		first := s[o.a]
		o.kind = swap
		return append(result{first}, s.run(o)...)
	default:
		s[o.a] = add(s[o.a], 1)
		return result{s[o.a], s.xor(o)}
	}
	return result{}
}

var oneRedis = porcupine.Model{
	Init: func() any { return state{missing, missing, missing, missing} },
	Step: func(before, input, output any) (bool, any) {
		s, got := before.(state), output.(result)
		want := s.run(input.(operation))
		return got == nil || slices.Equal(got, want), s
	},
}

const swapScript = `local a, b = redis.call('GET', KEYS[1]), redis.call('GET', KEYS[2])
	if b then redis.call('RENAME', KEYS[2], KEYS[1]) else redis.call('DEL', KEYS[1]) end
	local c = redis.call('BITFIELD', ARGV[1], 'INCRBY', 'u32', 0, 1)
	if a then redis.call('SET', KEYS[2], a) end
	return {b, c}`

func register(value int64) []byte { return binary.BigEndian.AppendUint32(nil, uint32(value)) }

func (o operation) commands(keys []string) []harness.Command {
	a, b, c, value := keys[o.a], keys[o.b], keys[o.c], register(int64(o.value))
	incr := func(key string) harness.Command { return harness.Command{"BITFIELD", key, "INCRBY", "u32", 0, 1} }
	xor := harness.Command{"BITOP", "XOR", c, a, b}
	swapping := harness.Command{"EVAL", swapScript, 2, a, b, c}
	return [kinds][]harness.Command{
		get:           {{"GET", a}},
		set:           {{"SET", a, value}},
		increment:     {incr(a)},
		mset:          {{"MSET", a, value, b, value, c, value}},
		del:           {{"DEL", a, b}},
		snapshot:      multi(harness.Command{"GET", a}, harness.Command{"GET", b}, harness.Command{"GET", c}),
		incrementBoth: multi(incr(a), incr(b), harness.Command{"GET", c}),
		transfer: multi(harness.Command{"SET", a, register(add(o.seen[0], -o.value))},
			harness.Command{"SET", b, register(add(o.seen[1], o.value))}),
		rename:       {{"RENAME", a, b}},
		bitop:        {xor},
		twoStages:    multi(incr(a), xor),
		swap:         {swapping},
		scriptedRead: {{"EVAL_RO", "return {redis.call('GET', ARGV[1]), redis.call('GET', ARGV[2]), redis.call('GET', ARGV[3])}", 0, a, b, c}},
		queuedSwap:   multi(incr(a), swapping),
	}[o.kind]
}

// numbers appends the numbers in a reply. It fails on an error that one Redis could not give.
func numbers(all result, reply harness.Reply) (_ result, err error) {
	switch {
	case reply == harness.OK:
	case reply.IsNull(), reply.HasError("ERR no such key"):
		all = append(all, missing)
	case reply.IsError():
		err = fmt.Errorf("%s", reply.Text())
	case reply[0] == ':':
		all = append(all, reply.Int())
	case reply[0] == '$' && len(reply.Text()) == 4:
		all = append(all, int64(binary.BigEndian.Uint32([]byte(reply.Text()))))
	case reply[0] != '*':
		err = fmt.Errorf("the reply %v", reply)
	}
	for _, elem := range reply.Elems() {
		if err == nil {
			all, err = numbers(all, elem)
		}
	}
	return all, err
}

// history is what one client did and saw.
type history struct {
	began   time.Time
	keys    []string
	entries []porcupine.Operation
	unknown int
}

func (h *history) now() int64 { return time.Since(h.began).Nanoseconds() }

// run records an operation. After an error, the client must be dialled again.
func (h *history) run(client *harness.Client, o operation) error {
	if o.kind == transfer {
		replies, err := client.TryPipeline(harness.Command{"WATCH", h.keys[o.a], h.keys[o.b]}, harness.Command{"GET", h.keys[o.a]}, harness.Command{"GET", h.keys[o.b]})
		if err != nil {
			return err
		}
		seen, err := numbers(nil, harness.Array(replies...))
		if err != nil {
			return err
		}
		o.seen = [2]int64(seen)
	}
	entry := porcupine.Operation{Input: o, Output: result(nil), Call: h.now()}
	replies, err := client.TryPipeline(o.commands(h.keys)...)
	var got result
	if err == nil {
		got, err = numbers(result{}, replies[len(replies)-1])
	}
	switch {
	case err == nil && o.kind == transfer && len(got) > 0: // a WATCH may also trip because its slot has moved
	case err == nil:
		entry.Output, entry.Return = got, h.now()
		h.entries = append(h.entries, entry)
	case o.kind == get || o.kind == snapshot || o.kind == scriptedRead || strings.Contains(err.Error(), "nothing was changed"):
	default:
		// It may take effect at any later time, and "after everything" means never.
		entry.Return = math.MaxInt64
		h.entries, h.unknown = append(h.entries, entry), h.unknown+1
	}
	return err
}

func TestTheModelRejectsHalfATransaction(t *testing.T) {
	for second, want := range map[int64]bool{missing: false, 7: true} {
		entries := []porcupine.Operation{
			{Input: operation{kind: mset, a: 0, b: 1, c: 2, value: 7}, Output: result{}, Call: 1, Return: 10},
			{Input: operation{kind: get, a: 0}, Output: result{7}, Call: 2, Return: 3},
			{Input: operation{kind: get, a: 1}, Output: result{second}, Call: 4, Return: 5},
		}
		if got := porcupine.CheckOperations(oneRedis, entries); got != want {
			t.Errorf("reading 7 and then %d: linearizable = %v", second, got)
		}
	}
}
