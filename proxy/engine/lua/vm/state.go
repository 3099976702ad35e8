package vm

import (
	"errors"
	"slices"
	"unsafe"
)

// State is one Lua world. It runs one script at a time, on one goroutine at a time.
type State struct {
	Main    *Thread
	Globals *Table
	// StringMeta is the metatable of all strings.
	StringMeta *Table
	// Poll is called every few microseconds of work. An error from it stops the run.
	Poll func(*Thread) error

	// used is the memory in use at the last measurement, and all that was allocated since. The next is due at threshold.
	used, threshold, limit int
	epoch                  uint32
	// work counts steps, and the next poll is due at nextPoll.
	work, nextPoll int
	// Objects up to builtinIDs outlast a run.
	lastID, builtinIDs uint32
	// nested counts the calls from Go into Lua that are under way.
	nested int
	// started holds the coroutines that have a goroutine.
	started []*Thread
}

// What things count as, in bytes. A slot's size includes the number that it may point to.
const (
	itemBytes     = 24
	nodeBytes     = 56
	stringBytes   = 16
	tableBytes    = 80
	functionBytes = 64
	cellBytes     = 40
	threadBytes   = 8 << 10
	// levelBytes is the Go stack that one level of a function's tree may take.
	levelBytes = 256
	// sourceBytes is what one byte of source takes while it is compiled.
	sourceBytes = 128
)

const (
	pollInterval = 2048
	initialStack = 128
	unlimited    = 1 << 60
)

// ErrMemory stops a run that is past its limit.
var ErrMemory = errors.New("out of memory")

// stop is the panic that ends a run. No script can catch it.
type stop struct{ err error }

// NewState makes a world with no globals, and no limits until Run.
func NewState() *State {
	s := &State{threshold: unlimited, nextPoll: unlimited}
	s.Main = &Thread{State: s}
	s.Main.reset()
	s.Globals = s.Main.NewTable(0, 2)
	return s
}

// Run calls body, which may hold memory up to a limit in bytes. Its error is what stopped the run: [ErrMemory], or one
// from Poll or [Thread.Stop]. body must catch Lua's own errors, with [Thread.Try].
//
// All that was made before the first Run must be read-only by then. The state is then as new for each Run.
func (s *State) Run(memory int, body func()) (err error) {
	if s.builtinIDs == 0 {
		s.builtinIDs = s.lastID
	}
	s.lastID, s.nested = s.builtinIDs, 0
	s.used, s.threshold, s.limit = 0, memory, memory
	s.work, s.nextPoll = 0, pollInterval
	defer func() {
		s.threshold, s.nextPoll = unlimited, unlimited
		s.closeCoroutines(func(*Thread) bool { return true })
		s.Main.reset()
		switch thrown := recover().(type) {
		case nil:
		case stop:
			err = thrown.err
		default:
			panic(thrown)
		}
	}()
	body()
	return nil
}

// Stop ends the run with err.
func (t *Thread) Stop(err error) { panic(stop{err}) }

// Work counts steps of a few nanoseconds. All that can take long must call it.
func (t *Thread) Work(steps int) {
	t.work += steps
	if t.work >= t.nextPoll {
		t.poll()
	}
}

func (t *Thread) poll() {
	t.nextPoll = t.work + pollInterval
	if err := t.Poll(t); err != nil {
		t.Stop(err)
	}
}

// Scan counts the work of hashing or comparing v.
func (t *Thread) Scan(v Value) {
	if s, ok := v.(string); ok {
		t.Work(len(s) / 8)
	}
}

// Steps is the work done in this run.
func (s *State) Steps() int { return s.work }

// Used is the memory that the run holds, and its garbage since the last measurement.
func (s *State) Used() int { return s.used }

func (s *State) newObject() object {
	s.lastID++
	return object{id: s.lastID}
}

// Alloc counts bytes that are about to be allocated. What a Go function allocates counts as in use until it returns,
// since no measurement can see its variables.
func (t *Thread) Alloc(bytes int) {
	t.Work(1 + bytes/64)
	t.used += bytes
	if t.used > t.threshold {
		t.used = t.measure() + bytes
		if t.used > t.limit {
			t.Stop(ErrMemory)
		}
		// Near the limit, measuring at each allocation would take all the time.
		t.threshold = max(t.limit, t.used+t.limit/4)
	}
	if t.frame.fn == nil || t.frame.fn.native != nil {
		t.frame.held += bytes
	}
}

// Unheld calls build, whose allocations count only while the script can reach them, and not until the running Go function
// returns. So build must leave them on the stack or in a table.
func (t *Thread) Unheld(build func()) {
	held := t.frame.held
	build()
	t.frame.held = held
}

// AllocString is Alloc for a string.
func (t *Thread) AllocString(length int) { t.Alloc(stringBytes + length) }

// measurement adds up what a run can still reach. Go's collector frees the rest.
type measurement struct {
	epoch   uint32
	bytes   int
	pending []reference
	// shared holds the long strings and the code that have been counted.
	shared map[unsafe.Pointer]bool
}

func (t *Thread) measure() int {
	t.epoch++
	m := measurement{epoch: t.epoch, shared: map[unsafe.Pointer]bool{}}
	m.add(t.Globals)
	for active := t; active != nil; active = active.resumer {
		m.add(active)
	}
	for len(m.pending) > 0 {
		next := m.pending[len(m.pending)-1]
		m.pending = m.pending[:len(m.pending)-1]
		m.visit(next)
	}
	t.closeCoroutines(func(co *Thread) bool { return co.mark != m.epoch })
	t.nextPoll = t.work
	return m.bytes
}

func (m *measurement) add(v Value) {
	const longString = 64
	switch v := v.(type) {
	case string:
		if len(v) < longString {
			m.bytes += stringBytes + len(v)
		} else {
			m.once(unsafe.Pointer(unsafe.StringData(v)), stringBytes+len(v))
		}
	case reference:
		if h := v.header(); h.mark != m.epoch {
			h.mark = m.epoch
			m.pending = append(m.pending, v)
		}
	}
}

func (m *measurement) once(address unsafe.Pointer, bytes int) {
	if !m.shared[address] {
		m.shared[address] = true
		m.bytes += bytes
	}
}

func (m *measurement) cell(c *cell) {
	if c.mark != m.epoch {
		c.mark = m.epoch
		m.bytes += cellBytes
		m.add(c.value)
	}
}

func (m *measurement) visit(r reference) {
	switch r := r.(type) {
	case *Table:
		m.bytes += tableBytes + len(r.array)*itemBytes + len(r.nodes)*nodeBytes
		for _, v := range r.array {
			m.add(v)
		}
		for i := range r.nodes {
			m.add(r.nodes[i].key)
			m.add(r.nodes[i].value)
		}
		if r.Meta != nil {
			m.add(r.Meta)
		}
	case *Function:
		m.bytes += functionBytes + 8*len(r.upvalues)
		m.add(r.bound)
		for _, c := range r.upvalues {
			m.cell(c)
		}
		if r.proto != nil {
			m.once(unsafe.Pointer(r.proto.program), r.proto.program.bytes)
		}
	case *Thread:
		m.thread(r)
	}
}

func (m *measurement) thread(t *Thread) {
	// What returned calls left behind is not counted, so it must not stay alive.
	clear(t.stack[t.top:])
	clear(t.frames[len(t.frames):cap(t.frames)])
	m.bytes += threadBytes + len(t.stack)*itemBytes + cap(t.frames)*int(unsafe.Sizeof(frame{}))
	for _, v := range t.stack[:t.top] {
		if c, ok := v.(*cell); ok {
			m.cell(c)
		} else {
			m.add(v)
		}
	}
	for i := range t.frames {
		m.bytes += t.frames[i].held
	}
}

// closeCoroutines ends the goroutines of the chosen coroutines, and forgets those that have ended.
func (s *State) closeCoroutines(chosen func(*Thread) bool) {
	s.started = slices.DeleteFunc(s.started, func(co *Thread) bool {
		if chosen(co) {
			co.close()
			co.status = dead
		}
		return co.status == dead
	})
}
