package activity

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
)

func newRecorder() *Recorder {
	r := &Recorder{log: New(), loop: &reactor.Loop{}, earlier: map[string]Counts{}, late: make([]Late, 0, maxLate)}
	r.tick(time.Unix(1e9, 0))
	return r
}

var get, getArgs = &planner.Command{Name: "get", Index: 7}, resp.Command("GET", "key")

func TestRecordingAForwardedCommandAllocatesNothing(t *testing.T) {
	r, c := newRecorder(), &client.Client{ID: 1}
	if allocations := testing.AllocsPerRun(1, func() {
		for range 2 * maxLate {
			r.Received(c, get, getArgs, getArgs[1:])
			if r.Answered(get, time.Second) {
				r.Late(c, "node", getArgs, time.Time{})
			}
		}
	}); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkRecording(b *testing.B) {
	r, c := newRecorder(), &client.Client{ID: 1}
	for i := range b.N {
		if i%(1<<18) == 0 {
			r.tick(time.Unix(1e9, 0))
		}
		if !r.TryReceived(get) {
			r.Received(c, get, getArgs, getArgs[1:])
		}
		if !r.TryAnswered(get, time.Millisecond) {
			r.Answered(get, time.Millisecond)
		}
	}
}

func TestAKeyWithATwentiethOfTheCommandsStandsOutForAMinute(t *testing.T) {
	r, hot, other := newRecorder(), &client.Client{ID: 1}, &client.Client{ID: 2}
	const seconds, rate = 50, 20_000
	for second := range seconds {
		r.tick(time.Unix(1e9+int64(second), 0))
		for i := range rate {
			if i%20 == 0 {
				r.Received(hot, get, nil, getArgs[1:])
			} else {
				r.Received(other, get, nil, [][]byte{{byte(second), byte(i), byte(i >> 8)}})
			}
		}
	}
	sums := map[string]int64{}
	for _, share := range appendShares(nil, &r.keys) {
		if sums[share.Key] += share.Commands; share.Key == "key" && share.ID != hot.ID {
			t.Errorf("its client is %d", share.ID)
		}
	}
	const want = seconds * rate / 20
	for key, sum := range sums {
		if key != "key" && sum > want/10 {
			t.Errorf("%q has %d", key, sum)
		}
	}
	if got := sums["key"]; got < want*2/3 || got > want*4/3 {
		t.Errorf("it has %d, want about %d", got, want)
	}
	r.tick(time.Unix(1e9+seconds+60, 0))
	if left := appendShares(nil, &r.keys); left != nil {
		t.Errorf("after a minute, %d keys are left", len(left))
	}
}

func TestCountsOutliveACommandTable(t *testing.T) {
	r := newRecorder()
	for _, command := range []*planner.Command{get, {Name: "set", Index: get.Index}, {Name: "get", Index: 9}} {
		r.Received(&client.Client{}, command, nil, nil)
	}
	if r.earlier["get"].Calls != 1 || r.counts[9].Calls != 1 || r.counts[get.Index].Calls != 1 {
		t.Errorf("got %v and %v", r.earlier, r.counts)
	}
}

func TestAnEntryHasNoSecrets(t *testing.T) {
	for _, line := range []string{
		"AUTH ? ?", "hello 3 auth ? ? setname x", "ACL SETUSER ? ?", "CONFIG SET hz 1 masterauth ? port 1", "CONFIG GET requirepass x",
		"BITSPAN.EXPLAIN AUTH ?", "ACL DRYRUN u AUTH ?", "COMMAND GETKEYS AUTH ?", "BITSPAN.EXPLAIN", "SET auth x",
	} {
		got := shorten(resp.Command(strings.Fields(line)))
		if want := strings.Fields(strings.ReplaceAll(line, "?", "(redacted)")); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnEntryHasItsCommandsFingerprint(t *testing.T) {
	args := resp.Command("RPUSH", strings.Repeat("k", 300))
	for i := range 40 {
		args = append(args, fmt.Append(nil, i))
		if Fingerprint(args) != Fingerprint(resp.Command(shorten(args))) {
			t.Fatalf("not with %d arguments", len(args))
		}
	}
}

func TestAFeedEndsWithItsLease(t *testing.T) {
	r := newRecorder()
	if _, err := r.log.ReadFeed(1, -time.Second); err != nil {
		t.Fatal(err)
	}
	if r.Received(&client.Client{}, get, getArgs, nil); r.log.monitored.Load() {
		t.Error("commands are still shown")
	}
}
