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

func TestHowLongALoopRests(t *testing.T) {
	for _, c := range []struct {
		name                        string
		clients, served, busy, want int
	}{
		{"no longer than it worked", 50, 4, 20, 20},
		{"only for what is left of the crowd's turn", 50, 4, 300, 100},
		{"not when it is short of time", 50, 4, 400, 0},
		{"within the longest turn", 5000, 4, 300, 200},
		{"not for a few clients", crowd - 1, 1, 20, 0},
		{"not after a turn for a third of the crowd", 60, 20, 100, 0},
		{"after one for less", 60, 19, 100, 100},
	} {
		pace := Pace{clients: c.clients}
		if got := pace.rest(time.Duration(c.busy)*time.Microsecond, c.served); got != time.Duration(c.want)*time.Microsecond {
			t.Errorf("%s: got %v, want %d µs", c.name, got, c.want)
		}
	}
}
