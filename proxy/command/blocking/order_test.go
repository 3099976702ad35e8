package blocking

import (
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/internal/resp"
)

// Each step of a script is followed by "=" and by who may go on after it: the waiters that may try, and the barriers that
// have opened. Waiters and barriers arrive in the order of their names' digits.
func TestTheOrderOfWaiters(t *testing.T) {
	for name, script := range map[string]string{
		"one at a time":                "join w1 a =; join w2 a =; push p3 a = w1; leave w1 = w2; empty w2 a = p3",
		"by arrival":                   "join w2 a =; join w1 a =; push p3 a = w1",
		"over all keys":                "join w1 a =; join w2 a b =; push p3 b a = w1; leave w1 = w2; leave w2 = p3",
		"past a line that is empty":    "join w1 a =; join w2 a b =; push p3 a b = w1; empty w1 a = w2",
		"side by side on other keys":   "join w1 a =; join w2 b =; push p3 a b = w1 w2; leave w1 = w2; leave w2 = p3",
		"a key named twice":            "join w1 a a =; push p2 a = w1; leave w1 = p2",
		"not for later waiters":        "join w1 a =; push p2 a = w1; join w3 a = w1; leave w1 = p2 w3",
		"a push during a try":          "join w1 a =; push p2 a = w1; begin w1 = w1; push p3 a = w1; empty w1 a = p2 w1; empty w1 a = p2 p3",
		"along a chain":                "join w1 a =; join w2 b =; push p3 a = w1; move w1 b = w2; leave w2 = p3",
		"round a circle":               "join w1 a =; join w2 b =; push p3 a = w1; move w1 b = w2; move w2 a = p3",
		"not behind a stalled waiter":  "join w1 a =; join w2 a b =; push p3 a = w1; stall p3 = p3 w1; push p4 a = p3 p4 w1; push p5 b = p3 p4 w1 w2",
		"a push that nobody waits for": "join w1 a =; push p2 b = p2",
	} {
		t.Run(name, func(t *testing.T) {
			var (
				o        order
				waiters  = map[string]*waiter{}
				barriers = map[string]*barrier{}
				begun    = map[string][]turn{}
				ready    = map[string]bool{}
			)
			for step := range strings.SplitSeq(script, ";") {
				action, want, _ := strings.Cut(step, "=")
				words := strings.Fields(action)
				who, keys := words[1], resp.Command(words[2:])
				w, arrival := waiters[who], uint64(who[1])
				switch words[0] {
				case "join":
					waiters[who] = o.join(keys, rivals{kind: "list"}, arrival)
				case "push":
					b := &barrier{arrival: arrival, open: func() { ready[who] = true }}
					for _, key := range keys {
						o.pushed(key, b)
					}
					barriers[who], ready[who] = b, b.pending == 0
				case "begin":
					begun[who] = o.turns(w)
				case "empty":
					if begun[who] == nil {
						begun[who] = o.turns(w)
					}
					o.empty(w.lines[0], begun[who][0])
					delete(begun, who)
				case "stall":
					o.stall(barriers[who])
				case "move":
					o.pushed(keys[0], barriersBehind(w)...)
					fallthrough
				case "leave":
					o.leave(w)
					delete(waiters, who)
					delete(ready, who)
				}
				for name, w := range waiters {
					may := o.mayTry(w)
					if may && w.wake != nil {
						t.Fatalf("after %q, %s may try and has not been woken", action, name)
					}
					if ready[name] = may; !may {
						w.wake = func() {}
					}
				}
				var got []string
				for name, is := range ready {
					if is {
						got = append(got, name)
					}
				}
				slices.Sort(got)
				if !slices.Equal(got, strings.Fields(want)) {
					t.Fatalf("after %q, %v may go on, want %v", action, got, want)
				}
			}
			for _, w := range waiters {
				o.leave(w)
			}
			if len(o.keys)+len(o.deferred) > 0 {
				t.Errorf("%d keys and %d waiters are left", len(o.keys), len(o.deferred))
			}
		})
	}
}
