package reactor

import (
	"testing"
	"time"
)

func TestEachClientCountsOnceAndOnlyWhileItIsActive(t *testing.T) {
	var (
		pace  Pace
		marks [50]Mark
		now   = time.Now()
	)
	pace.advance(now)
	for _, c := range []struct {
		name              string
		clients, commands int
		took              time.Duration
		want              int
	}{
		{"fifty clients", 50, 3, window, 50},
		{"one that pipelines, while the others wait for a frozen shard", 1, 1000, window, 1},
		{"a burst, and then silence", 50, 1, time.Second, 0},
	} {
		for i := range c.clients * c.commands {
			pace.Count(&marks[i%c.clients])
		}
		now = now.Add(c.took)
		pace.advance(now)
		if pace.clients != c.want {
			t.Errorf("%s: got %d, want %d", c.name, pace.clients, c.want)
		}
	}
}

func TestALoopRestsNoLongerThanItWorksAndNotWhenItIsShortOfTime(t *testing.T) {
	for _, c := range []struct{ clients, busy, want int }{{50, 20, 20}, {50, 300, 100}, {50, 400, 0}, {5000, 300, 200}} {
		pace := Pace{clients: c.clients}
		if got := pace.rest(time.Duration(c.busy) * time.Microsecond); got != time.Duration(c.want)*time.Microsecond {
			t.Errorf("%d clients, busy for %d µs: got %v, want %d µs", c.clients, c.busy, got, c.want)
		}
	}
}
