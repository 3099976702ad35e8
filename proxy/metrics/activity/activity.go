// Package activity records what clients send to one proxy, for INFO's statistics, SLOWLOG, MONITOR and BITSPAN.TOP. It
// does no I/O. While nobody monitors, recording a forwarded command allocates nothing and takes no lock.
package activity

import (
	"bytes"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
)

// Log is one proxy's record. Any goroutine may use it.
type Log struct {
	// slowFrom is the duration from which a command is slow, and monitored says that there is a feed.
	slowFrom  atomic.Int64
	monitored atomic.Bool
	// anyLate says that a recorder has late commands.
	anyLate atomic.Bool

	recorders []*Recorder

	mu     sync.Mutex
	slow   slowLog
	feeds  map[uint64]*feed
	errors map[string]int64
}

// New makes a Log with Redis's default settings.
func New() *Log {
	l := &Log{feeds: map[uint64]*feed{}, errors: map[string]int64{}}
	l.Configure(10*time.Millisecond, 128)
	return l
}

// countSlots is more than an engine has commands. Two that share a slot are only counted more slowly.
const countSlots = 1024

// Recorder is the part of a Log that belongs to one event loop.
type Recorder struct {
	log  *Log
	loop *reactor.Loop
	// counts is by the index in the command table, and earlier has the counts under the tables before it.
	counts  [countSlots]commandCounts
	earlier map[string]Counts
	late    []Late
	sampler
}

// NewRecorder must be called before the loop runs, and before the Log is read.
func (l *Log) NewRecorder(loop *reactor.Loop) *Recorder {
	r := &Recorder{log: l, loop: loop, earlier: map[string]Counts{}, late: make([]Late, 0, maxLate)}
	r.period, r.span = 1, spanAt(loop.Now)
	loop.Every(time.Second, func() { r.tick(loop.Now) })
	l.recorders = append(l.recorders, r)
	return r
}

// each calls f on each recorder's loop, one after the other.
func (l *Log) each(f func(*Recorder)) {
	for _, r := range l.recorders {
		done := make(chan struct{})
		if r.loop.Post(func() {
			defer close(done)
			f(r)
		}) {
			<-done
		}
	}
}

// Counts is one line of INFO commandstats.
type Counts struct {
	Calls, Rejected, Failed int64
	// Nanoseconds is a float, since it adds up the waits of all clients.
	Nanoseconds float64
}

// Plus is the sum of two.
func (c Counts) Plus(d Counts) Counts {
	return Counts{c.Calls + d.Calls, c.Rejected + d.Rejected, c.Failed + d.Failed, c.Nanoseconds + d.Nanoseconds}
}

type commandCounts struct {
	command *planner.Command
	Counts
}

func (r *Recorder) slotOf(command *planner.Command) *commandCounts {
	return &r.counts[uint(command.Index)%countSlots]
}

func (r *Recorder) countsOf(command *planner.Command) *Counts {
	counts := r.slotOf(command)
	if counts.command != command {
		counts.addTo(r.earlier)
		*counts = commandCounts{command: command}
	}
	return &counts.Counts
}

// TryReceived is Received for most commands, which need only be counted. It is small enough to be inlined, and does
// nothing if it reports false.
func (r *Recorder) TryReceived(command *planner.Command) bool {
	counts := r.slotOf(command)
	if counts.command != command || r.skip == 0 || r.log.monitored.Load() {
		return false
	}
	counts.Calls++
	r.skip--
	return true
}

// TryAnswered is Answered for a command that was not slow. It too is inlined, and does nothing if it reports false.
func (r *Recorder) TryAnswered(command *planner.Command, took time.Duration) bool {
	counts := r.slotOf(command)
	if counts.command != command || r.log.isSlow(took) {
		return false
	}
	counts.Nanoseconds += float64(took)
	return true
}

func (c *commandCounts) addTo(sums map[string]Counts) {
	if c.command != nil {
		sums[c.command.Name] = sums[c.command.Name].Plus(c.Counts)
	}
}

// Received records a command that is to run. Its arguments are not kept.
func (r *Recorder) Received(c *client.Client, command *planner.Command, args resp.Args, keys [][]byte) {
	r.countsOf(command).Calls++
	r.skip--
	if r.skip < 0 {
		r.sample(c, keys)
	}
	if r.log.monitored.Load() && !command.Admin {
		r.log.show(c, args)
	}
}

// Rejected records a command that the proxy does not run.
func (r *Recorder) Rejected(command *planner.Command) { r.countsOf(command).Rejected++ }

// Answered records how long a command's client waited, and reports whether that was long enough for a slow command.
func (r *Recorder) Answered(command *planner.Command, took time.Duration) (late bool) {
	r.countsOf(command).Nanoseconds += float64(took)
	return r.log.isSlow(took)
}

// Failed records the error reply of a command that was received. The reply may be cut short after its code.
func (r *Recorder) Failed(command *planner.Command, reply []byte) {
	r.log.CountError(reply)
	counts := r.countsOf(command)
	if bytes.HasPrefix(reply, []byte("-NOPERM ")) || bytes.HasPrefix(reply, []byte("-OOM ")) { // which Redis counts as not run
		counts.Calls--
		counts.Rejected++
	} else {
		counts.Failed++
	}
}

// Counts gives the counts of all loops, by command.
func (l *Log) Counts() map[string]Counts {
	sums := map[string]Counts{}
	l.each(func(r *Recorder) {
		for name, counts := range r.earlier {
			sums[name] = sums[name].Plus(counts)
		}
		for i := range r.counts {
			r.counts[i].addTo(sums)
		}
	})
	return sums
}

// ResetCounts starts the counts of commands and of errors from zero.
func (l *Log) ResetCounts() {
	l.each(func(r *Recorder) {
		clear(r.counts[:])
		clear(r.earlier)
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	clear(l.errors)
}
