package activity

import (
	"fmt"
	"hash/maphash"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
)

const (
	// An entry keeps as much of a command as Redis does.
	maxArgs, maxArgLength = 32, 128
	// maxEntries bounds the log's memory, whatever slowlog-max-len says.
	maxEntries = 4096
	// maxLate is how many late commands a loop keeps between two calls of TakeLate.
	maxLate = 8192
)

// Entry is one slow command.
type Entry struct {
	// ID rises with the time at which entries are made, in all proxies.
	ID         int64
	At         time.Time
	Took       time.Duration
	Args       []string
	Addr, Name string
}

type slowLog struct {
	// entries has the oldest first.
	entries []Entry
	length  int
	lastID  int64
}

// Configure takes slowlog-log-slower-than and slowlog-max-len.
func (l *Log) Configure(slowFrom time.Duration, length int) {
	if slowFrom < 0 {
		slowFrom = math.MaxInt64
	}
	l.slowFrom.Store(int64(slowFrom))
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slow.length = min(length, maxEntries)
	l.slow.trim()
}

func (s *slowLog) trim() {
	surplus := max(len(s.entries)-s.length, 0)
	clear(s.entries[:surplus])
	s.entries = s.entries[surplus:]
}

func (l *Log) isSlow(took time.Duration) bool { return int64(took) >= l.slowFrom.Load() }

// Add logs a slow command that ended at a given time.
func (l *Log) Add(c *client.Client, args []string, at time.Time, took time.Duration) {
	entry := Entry{At: at, Took: took, Args: args, Addr: c.Addr, Name: c.Details().Name}
	l.mu.Lock()
	defer l.mu.Unlock()
	// Proxies share no counter, and tools take an entry with a higher ID for a new one.
	l.slow.lastID = max(l.slow.lastID+1, time.Now().UnixMicro())
	entry.ID = l.slow.lastID
	l.slow.entries = append(l.slow.entries, entry)
	l.slow.trim()
}

// Slow gives the entries.
func (l *Log) Slow() []Entry {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.slow.entries)
}

// ResetSlow drops the entries.
func (l *Log) ResetSlow() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slow.entries = nil
}

// Ran records how long a plan took. An EXEC's entry has an argument for each of its commands.
func (r *Recorder) Ran(call *client.Call, took time.Duration) {
	if !r.log.isSlow(took) || call.Waited {
		return
	}
	args := shorten(call.Args)
	for i, queued := range call.Queued {
		if len(args) == maxArgs-1 && i < len(call.Queued)-1 {
			args = append(args, fmt.Sprintf("... (%d more commands)", len(call.Queued)-i))
			break
		}
		args = append(args, cut([]byte(strings.Join(shorten(queued.Args), " "))))
	}
	r.log.Add(call.Client, args, r.loop.Now, took)
}

// Slow logs a command that the proxy has split.
func (r *Recorder) Slow(c *client.Client, args resp.Args, took time.Duration) {
	r.log.Add(c, shorten(args), r.loop.Now, took)
}

func shorten(args resp.Args) []string {
	args = acl.Redact(args)
	short := make([]string, 0, min(len(args), maxArgs))
	for i, arg := range args {
		if i == maxArgs-1 && len(args) > maxArgs {
			return append(short, fmt.Sprintf("... (%d more arguments)", len(args)-i))
		}
		short = append(short, cut(arg))
	}
	return short
}

func cut(arg []byte) string {
	if len(arg) > maxArgLength {
		return fmt.Sprintf("%s... (%d more bytes)", arg[:maxArgLength], len(arg)-maxArgLength)
	}
	return string(arg)
}

// Late is a forwarded command whose reply took as long as a slow one's. It may only have waited behind one, which its
// node's own log will tell.
type Late struct {
	Client *client.Client
	Node   string
	// Print is the command's Fingerprint.
	Print             uint64
	Arrived, Answered time.Time
}

var seed = maphash.MakeSeed()

// Fingerprint is the same for a command and for what a node's SLOWLOG keeps of it.
func Fingerprint(args resp.Args) (sum uint64) {
	for _, arg := range args[:min(len(args), maxArgs-1)] {
		sum = 31*sum + maphash.Bytes(seed, arg[:min(len(arg), maxArgLength)])
	}
	return sum
}

// TakesLate reports whether there is room for a late command. That bounds what an overloaded proxy spends on them.
func (r *Recorder) TakesLate() bool { return len(r.late) < maxLate }

// Late keeps a late command, if there is room.
func (r *Recorder) Late(c *client.Client, node string, args resp.Args, arrived time.Time) {
	if r.TakesLate() {
		r.late = append(r.late, Late{c, node, Fingerprint(args), arrived, r.loop.Now})
		r.log.anyLate.Store(true)
	}
}

// TakeLate gives the late commands since its last call.
func (l *Log) TakeLate() (late []Late) {
	if l.anyLate.Swap(false) {
		l.each(func(r *Recorder) {
			late = append(late, r.late...)
			clear(r.late)
			r.late = r.late[:0]
		})
	}
	return late
}
