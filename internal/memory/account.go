package memory

import (
	"errors"
	"sync"
)

// accountStep is the unit in which an Account counts, so that small commands do not touch the shared budget.
const accountStep = 16 << 10

// ErrNoRoom is the refusal of Grow.
var ErrNoRoom = errors.New("the command needs more of the proxy's memory than is free just now; see --memory")

// Account is the memory that one command holds. Any goroutine may use it. A nil Account allows everything.
type Account struct {
	// Budget must be set before the first use.
	Budget *Budget

	mu            sync.Mutex
	held, charged int64
}

// Grow counts n more bytes, or gives ErrNoRoom. It never waits.
func (a *Account) Grow(n int) error {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if want := (a.held + int64(n)) &^ (accountStep - 1); want > a.charged {
		if !a.Budget.Charge(want - a.charged) {
			return ErrNoRoom
		}
		a.charged = want
	}
	a.held += int64(n)
	return nil
}

// Shrink undoes a Grow.
func (a *Account) Shrink(n int) {
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.held -= int64(n)
	if want := a.held &^ (accountStep - 1); want < a.charged {
		a.Budget.Refund(a.charged - want)
		a.charged = want
	}
}

// Held is the number of bytes counted.
func (a *Account) Held() int {
	if a == nil {
		return 0
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	return int(a.held)
}

// ShrinkTo gives back all that has been counted since Held returned held.
func (a *Account) ShrinkTo(held int) { a.Shrink(a.Held() - held) }
