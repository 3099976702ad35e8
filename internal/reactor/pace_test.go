package reactor

import (
	"testing"
	"time"
)

func TestOnlyACrowdedLoopPausesAndNeverForLong(t *testing.T) {
	for name, c := range map[string]struct {
		waiting, events int
		want            time.Duration
	}{
		"one client that pipelines to many shards": {1, 30, 0},
		"a few clients":                     {23, 23, 0},
		"fifty clients":                     {50, 20, 400 * time.Microsecond},
		"thousands":                         {5000, 200, 500 * time.Microsecond},
		"one beside many on a frozen shard": {1000, 1, 0},
	} {
		if got := turnLength(c.waiting, c.events); got != c.want {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
