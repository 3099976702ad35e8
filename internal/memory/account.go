package memory

import (
	"context"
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

	// reserved is what it has of the plans' share, and taken the part of that in use. They belong to the command's own goroutine.
	reserved, taken int64
}

// Grow counts n more bytes, or gives ErrNoRoom. It never waits.
func (a *Account) Grow(n int) error { return a.grow(n, false) }

// ForceGrow counts n more bytes that cannot be refused, whatever is free.
func (a *Account) ForceGrow(n int) { _ = a.grow(n, true) }

func (a *Account) grow(n int, force bool) error {
	if a == nil {
		return nil
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if want := (a.held + int64(n)) &^ (accountStep - 1); want > a.charged {
		if force {
			a.Budget.ForceCharge(want - a.charged)
		} else if !a.Budget.Charge(want - a.charged) {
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

// Take counts n bytes as a plan's memory, if Reserve has set them aside or they can be had without waiting.
func (a *Account) Take(n int64) bool {
	if a == nil {
		return true
	}
	if lacking := a.taken + n - a.reserved; lacking > 0 {
		if !a.Budget.tryReserve(lacking) {
			return false
		}
		a.reserved += lacking
	}
	a.taken += n
	return true
}

// Taken is the sum of what Take has counted.
func (a *Account) Taken() int64 { return a.taken }

// Give undoes a Take. The last one ends the reservation.
func (a *Account) Give(n int64) {
	if a == nil {
		return
	}
	a.taken -= n
	if a.taken == 0 {
		a.unreserve()
	}
}

func (a *Account) unreserve() {
	if a.reserved > 0 {
		a.Budget.settle(a.reserved, 0)
		a.reserved = 0
	}
}

// Reserve waits, first come first served, until Take can count n bytes in all. It fails with ctx's cause, or at once if
// they could never fit. It waits with nothing reserved, so that two commands never wait for each other.
func (a *Account) Reserve(ctx context.Context, n int64) error {
	a.unreserve()
	if err := a.Budget.reserve(ctx, n); err != nil {
		return err
	}
	a.reserved = n
	return nil
}

// Close gives everything back, and leaves the account ready for another command.
func (a *Account) Close() {
	a.ShrinkTo(0)
	a.Give(a.taken)
}
