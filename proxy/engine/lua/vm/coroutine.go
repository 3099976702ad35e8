package vm

import (
	"errors"
	"iter"
)

// The states of a coroutine, as coroutine.status spells them.
const suspended, running, normal, dead = "suspended", "running", "normal", "dead"

// coroutine is the part of a thread that the main one does not use.
type coroutine struct {
	status  string
	resumer *Thread
	// The goroutine yields nil to suspend, or a function for the main thread to run.
	next  func() (func(), bool)
	yield func(func()) bool
	close func()
	// nestedAtResume tells whether a Go function lies between the resume and a yield.
	nestedAtResume int
	// passed counts the values on top of the stack that cross a resume or a yield.
	passed int
	failed bool
}

var errClosed = errors.New("the coroutine is closed")

// NewThread makes a coroutine that will run fn.
func (t *Thread) NewThread(fn *Function) *Thread {
	t.Alloc(threadBytes + initialStack*itemBytes)
	co := &Thread{State: t.State, object: t.newObject(), coroutine: coroutine{status: suspended}}
	co.reset()
	co.Push(fn)
	return co
}

// Status is the state of a coroutine.
func (t *Thread) Status() string { return t.status }

// Resume runs co until it yields or ends. It pushes the values that co gives, or else its error, and returns their number.
func (t *Thread) Resume(co *Thread, args []Value) (count int, ok bool) {
	switch {
	case co.status != suspended:
		return t.Return("cannot resume " + co.status + " coroutine"), false
	case t.nested+1 >= maxNested:
		return t.Return("C stack overflow"), false
	case co.next == nil:
		co.next, co.close = iter.Pull(co.body)
		t.started = append(t.started, co)
	}
	nested := t.nested
	t.nested++
	co.resumer, co.nestedAtResume = t, t.nested
	co.passed = co.Return(args...)
	t.status, co.status = normal, running
	request, alive := co.next()
	for request != nil {
		t.OnMain(request)
		request, alive = co.next()
	}
	t.nested, t.status = nested, running
	count = t.Return(co.stack[co.top-co.passed : co.top]...)
	co.top -= co.passed
	co.resumer, co.status = nil, suspended
	if !alive {
		co.status = dead
		co.unwind(1, 0)
	}
	return count, !co.failed
}

func (t *Thread) body(yield func(func()) bool) {
	defer func() {
		if r := recover(); r != nil && r != (stop{errClosed}) {
			panic(r)
		}
	}()
	t.yield = yield
	if thrown, ok := t.Try(func() { t.call(0, variable{}) }, nil); !ok {
		t.failed, t.top = true, 0
		t.Push(thrown)
	}
	t.passed = t.top
}

// Yield suspends the coroutine with the running Go function's arguments, and returns the number of values that resume it.
func (t *Thread) Yield() int {
	if t == t.Main || t.nested > t.nestedAtResume {
		t.failf("attempt to yield across metamethod/C-call boundary")
	}
	t.passed = t.ArgCount()
	t.suspend(nil)
	return t.passed
}

func (t *Thread) suspend(request func()) {
	if !t.yield(request) {
		t.Stop(errClosed)
	}
}

// OnMain runs f on the goroutine that called [State.Run], which may itself be a coroutine of its caller's.
func (t *Thread) OnMain(f func()) {
	if t == t.Main {
		f()
	} else {
		t.suspend(f)
	}
}
