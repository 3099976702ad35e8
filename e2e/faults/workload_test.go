package faults

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

// A step is a command and the only reply that it can have.
type step struct {
	command harness.Command
	want    harness.Reply
}

// A script is the only writer of its keys, so it knows every reply in advance.
// One command lost, doubled or out of order changes a later reply.
type script interface {
	next() []step
	// check gives steps that read back all that was stored.
	check() []step
}

// workload runs scripts, each on a connection of its own with a window of commands in flight.
type workload struct {
	t       *testing.T
	players []*player
	stopped atomic.Bool
	running sync.WaitGroup
}

type player struct {
	script   script
	client   *harness.Client
	answered atomic.Int64
	failed   atomic.Bool
	slowest  time.Duration
}

type flight struct {
	step
	sent time.Time
}

func startWorkload(t *testing.T, p *harness.Proxy, window int, scripts ...script) *workload {
	t.Helper()
	w := &workload{t: t}
	for _, s := range scripts {
		pl := &player{script: s, client: p.Dial(t)}
		w.players = append(w.players, pl)
		flights := make(chan flight, window)
		w.running.Go(func() { w.send(pl, flights) })
		w.running.Go(func() { w.receive(pl, flights) })
	}
	t.Cleanup(w.stop)
	w.awaitProgress()
	return w
}

func (w *workload) send(pl *player, flights chan<- flight) {
	defer close(flights)
	for !w.stopped.Load() && !pl.failed.Load() {
		for _, s := range pl.script.next() {
			flights <- flight{s, time.Now()}
			if pl.client.TrySend(s.command...) != nil {
				return // the receiver reports it
			}
		}
	}
}

func (w *workload) receive(pl *player, flights <-chan flight) {
	for f := range flights {
		if pl.failed.Load() {
			continue
		}
		got, err := pl.client.TryReceive()
		if err != nil || got != f.want {
			w.t.Errorf("%v: got %v (%v), want %v", f.command, got, err, f.want)
			pl.failed.Store(true)
		}
		pl.slowest = max(pl.slowest, time.Since(f.sent))
		pl.answered.Add(1)
	}
}

// awaitProgress waits until each script has had more replies than any window holds.
func (w *workload) awaitProgress() {
	w.t.Helper()
	for _, pl := range w.players {
		goal := pl.answered.Load() + 100
		harness.Until(w.t, "the clients get replies", func() bool { return pl.answered.Load() >= goal || pl.failed.Load() })
		if pl.failed.Load() {
			w.t.FailNow()
		}
	}
}

func (w *workload) stop() {
	w.stopped.Store(true)
	w.running.Wait()
}

// finish stops the scripts, checks what they stored, and returns the longest wait for a reply.
func (w *workload) finish() (slowest time.Duration) {
	w.t.Helper()
	w.awaitProgress()
	w.stop()
	for _, pl := range w.players {
		if pl.failed.Load() {
			w.t.FailNow()
		}
		for _, s := range pl.script.check() {
			pl.client.Expect(s.want, s.command...)
		}
		slowest = max(slowest, pl.slowest)
	}
	return slowest
}

// sequence pushes rising numbers onto a list in each of its slots, with
// same-slot MGET, MSET and MULTI among them.
type sequence struct {
	random *rand.Rand
	lists  []*list
}

type list struct {
	key, left, right string
	length, marked   int
}

func newSequence(seed uint64, tags ...string) *sequence {
	s := &sequence{random: rand.New(rand.NewPCG(seed, 0))}
	for _, tag := range tags {
		prefix := fmt.Sprintf("{%s}%d:", tag, seed)
		s.lists = append(s.lists, &list{key: prefix + "list", left: prefix + "left", right: prefix + "right"})
	}
	return s
}

func (s *sequence) next() []step {
	l := s.lists[s.random.IntN(len(s.lists))]
	l.length++
	n := l.length
	push := step{harness.Command{"RPUSH", l.key, n}, harness.Int(n)}
	switch kind := s.random.IntN(20); {
	case n == 1 || kind == 0:
		l.marked = n
		return []step{
			{harness.Command{"MULTI"}, harness.OK},
			{push.command, harness.Queued},
			{harness.Command{"MSET", l.left, n, l.right, n}, harness.Queued},
			{harness.Command{"EXEC"}, harness.Array(push.want, harness.OK)},
		}
	case kind == 1:
		l.marked = n
		return []step{
			{harness.Command{"MSET", l.left, -1, l.right, n}, harness.OK},
			{harness.Command{"INCRBY", l.left, n + 1}, harness.Int(n)},
			push,
		}
	case kind == 2:
		mark := harness.Bulk(strconv.Itoa(l.marked))
		return []step{push, {harness.Command{"MGET", l.left, l.right}, harness.Array(mark, mark)}}
	default:
		return []step{push}
	}
}

func (s *sequence) check() (steps []step) {
	for _, l := range s.lists {
		numbers := make([]harness.Reply, l.length)
		for i := range numbers {
			numbers[i] = harness.Bulk(strconv.Itoa(i + 1))
		}
		steps = append(steps, step{harness.Command{"LRANGE", l.key, 0, -1}, harness.Array(numbers...)})
	}
	return steps
}

// parity flips bits in two sources, and keeps their XOR in one key and a
// running XOR in another, which is thus both source and destination.
type parity struct {
	random       *rand.Rand
	keys         [4]string // the sources, the XOR, the running XOR
	a, b, summed [16]byte
	begun        bool
}

func newParity(seed uint64, tags [4]string) *parity {
	p := &parity{random: rand.New(rand.NewPCG(seed, 0))}
	for i, tag := range tags {
		p.keys[i] = fmt.Sprintf("{%s}%d:bits%d", tag, seed, i)
	}
	return p
}

func (p *parity) next() (steps []step) {
	if !p.begun {
		p.begun = true
		steps = []step{{harness.Command{"MSET", p.keys[0], make([]byte, len(p.a)), p.keys[1], make([]byte, len(p.b))}, harness.OK}}
	}
	for i, source := range []*[16]byte{&p.a, &p.b} {
		bit := p.random.IntN(8 * len(source))
		old := int(source[bit/8]>>(7-bit%8)) & 1
		source[bit/8] ^= 0x80 >> (bit % 8)
		steps = append(steps, step{harness.Command{"SETBIT", p.keys[i], bit, 1 - old}, harness.Int(old)})
	}
	for i := range p.summed {
		p.summed[i] ^= p.a[i]
	}
	return slices.Concat(steps, []step{
		{harness.Command{"BITOP", "XOR", p.keys[2], p.keys[0], p.keys[1]}, harness.Int(len(p.a))},
		{harness.Command{"BITOP", "XOR", p.keys[3], p.keys[3], p.keys[0]}, harness.Int(len(p.a))},
	}, p.check())
}

func (p *parity) check() []step {
	xor := p.a
	for i := range xor {
		xor[i] ^= p.b[i]
	}
	return []step{
		{harness.Command{"GET", p.keys[2]}, harness.Bulk(string(xor[:]))},
		{harness.Command{"GET", p.keys[3]}, harness.Bulk(string(p.summed[:]))},
	}
}

// tagsOn gives a hash tag for each of the nodes, all in different slots.
func tagsOn(t *testing.T, c *harness.Cluster, nodes ...*harness.Node) (tags []string) {
	t.Helper()
	for i, n := range nodes {
		tags = append(tags, c.KeyOn(t, n, fmt.Sprintf("tag%d-", i)))
	}
	return tags
}

// startNeighbours starts well-behaved clients that use the given nodes.
func startNeighbours(t *testing.T, c *harness.Cluster, p *harness.Proxy, nodes ...*harness.Node) *workload {
	t.Helper()
	tags := tagsOn(t, c, nodes...)
	// The proxy spreads its clients over its event loops.
	return startWorkload(t, p, 1, paced{newSequence(101, tags...)}, paced{newSequence(102, tags...)})
}

// paced leaves the processors to the fault under test.
type paced struct{ script }

func (p paced) next() []step {
	time.Sleep(time.Millisecond)
	return p.script.next()
}
