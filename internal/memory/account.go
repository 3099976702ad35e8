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

	// These belong to the command's own goroutine. taken is the part of the reservation that is in use.
	reservation *Reservation
	taken       int64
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
	if a.reservation == nil {
		a.reservation = &Reservation{budget: a.Budget}
	}
	if lacking := a.taken + n - a.reservation.Size(); lacking > 0 && !a.reservation.tryGrow(lacking) {
		return false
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
		a.reservation.Release()
		a.reservation = nil
	}
}

// Reserve waits, as [Budget.Reserve] does, until Take can count n bytes in all. It waits with nothing reserved, so that two
// commands never wait for each other.
func (a *Account) Reserve(ctx context.Context, n int64) (err error) {
	a.reservation.Release()
	a.reservation, err = a.Budget.Reserve(ctx, n)
	return err
}

// Close gives everything back, and leaves the account ready for another command.
func (a *Account) Close() {
	a.ShrinkTo(0)
	a.Give(a.taken)
}
