package memory

import (
	"context"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"
)

const mib = 1 << 20

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw that %s", what)
		}
	}
}

func reserve(t *testing.T, b *Budget, n int64) *Account {
	t.Helper()
	r := &Account{Budget: b}
	if err := r.Reserve(t.Context(), n); err != nil {
		t.Fatal(err)
	}
	return r
}

// enqueue returns once the plan waits. Its account is nil if ctx ends first.
func enqueue(ctx context.Context, t *testing.T, b *Budget, n int64) <-chan *Account {
	t.Helper()
	ahead, granted := b.Usage().Waiting, make(chan *Account, 1)
	go func() {
		r := &Account{Budget: b}
		if r.Reserve(ctx, n) != nil {
			r = nil
		}
		granted <- r
	}()
	eventually(t, "the plan waits", func() bool { return b.Usage().Waiting > ahead })
	return granted
}

func TestPlansStartInTheOrderTheyCame(t *testing.T) {
	b := New(512 * mib)
	first := reserve(t, b, b.Share()-mib)
	large := enqueue(t.Context(), t, b, b.Share())
	small := enqueue(t.Context(), t, b, 1)
	if b.Borrow(1) {
		t.Error("the cache passed those that wait")
	}
	first.Close()
	second := <-large
	if b.Usage().Waiting != 1 {
		t.Error("the small plan did not wait for the large one")
	}
	second.Close()
	(<-small).Close()
	if got := b.Usage(); got != (Usage{Limit: 512 * mib}) {
		t.Errorf("left over: %+v", got)
	}
}

func TestAPlanThatGivesUpLetsTheNextStart(t *testing.T) {
	b := New(512 * mib)
	reserve(t, b, mib)
	ctx, cancel := context.WithCancel(t.Context())
	large := enqueue(ctx, t, b, b.Share())
	small := enqueue(t.Context(), t, b, mib)
	cancel()
	if <-large != nil || <-small == nil || b.Usage().Plans != 2*mib {
		t.Errorf("after the cancellation: %+v", b.Usage())
	}
}

func TestAPlanThatCouldNeverFitIsRefused(t *testing.T) {
	err := (&Account{Budget: New(128 * mib)}).Reserve(t.Context(), 119*mib)
	if err == nil || !strings.Contains(err.Error(), "needs 119 MiB") {
		t.Errorf("got %v", err)
	}
}

func TestTheDefaultHoldsTheLargestValue(t *testing.T) {
	b := New(1024 * mib)
	r := reserve(t, b, Footprint(512*mib)+8*mib)
	if !b.Charge(256 * mib) {
		t.Error("the plan left no room for clients")
	}
	r.Close()
	if !b.Charge(512 * mib) {
		t.Error("a 512 MiB request does not fit")
	}
}

func TestTheCacheGivesWay(t *testing.T) {
	b := New(512 * mib)
	b.OnPressure(func(n int64) { b.Return(min(n, b.Usage().Cache)) })
	if !b.Borrow(b.Share()) || b.Borrow(1) {
		t.Fatal("the cache may have the plans' share, and no more")
	}
	reserve(t, b, 150*mib)
	if !b.Charge(b.Capacity() - 151*mib) {
		t.Error("the cache did not give way")
	}
	if got := b.Usage().Cache; got != mib || b.Tight() {
		t.Errorf("the cache holds %d, want only what nobody needs; tight = %v", got, b.Tight())
	}
}

func TestTightOnlyWhenClientsAreInTheWay(t *testing.T) {
	b := New(512 * mib)
	r := reserve(t, b, b.Share())
	b.ForceCharge(b.Capacity() - b.Share())
	next := enqueue(t.Context(), t, b, b.Share())
	if b.Tight() {
		t.Error("tight, though the plan waits for another plan")
	}
	r.Close()
	(<-next).Close()

	b.ForceCharge(mib)
	next = enqueue(t.Context(), t, b, b.Share())
	if !b.Tight() {
		t.Error("not tight, though the plan waits for clients")
	}
	b.Refund(mib)
	<-next
	if b.Tight() || b.Charge(1) || !b.Tight() {
		t.Error("a refused charge, and only that, should make it tight")
	}
}

func TestMemoryLeavesTheProcessAfterABurst(t *testing.T) {
	b := New(1024 * mib)
	go b.Run(t.Context())
	before := runtimeMemory()
	heap := make([]byte, 200*mib)
	for _, n := range []int{1, minMapped, 3*mib + 1, 100 * mib} {
		buf, err := b.Alloc(n)
		if err != nil || len(buf) != n || int64(cap(buf)) != Footprint(n) {
			t.Fatalf("Alloc(%d): %d bytes of %d, %v", n, len(buf), cap(buf), err)
		}
		clear(buf)
		held := resident(t)
		b.Free(buf[:0])
		if now := resident(t); runtime.GOOS == "linux" && n == 100*mib && held-now < 90*mib {
			t.Errorf("freeing 100 MiB took RSS from %d to %d", held, now)
		}
	}
	runtime.KeepAlive(heap)
	eventually(t, "the memory went back", func() bool {
		return b.buffers.mapped.Load() == 0 && runtimeMemory() < before+idleSlack
	})
}

func resident(t *testing.T) int {
	t.Helper()
	if runtime.GOOS != "linux" {
		return 0
	}
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		t.Fatal(err)
	}
	pages, err := strconv.Atoi(strings.Fields(string(statm))[1])
	if err != nil {
		t.Fatal(err)
	}
	return pages * os.Getpagesize()
}
