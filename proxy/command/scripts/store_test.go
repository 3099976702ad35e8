package scripts

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/bitspan/bitspan/internal/memory"
)

func TestAScriptIsFoundWhileItIsLoadedAgain(t *testing.T) {
	s, body := New(nil, nil, memory.New(1<<30), nil), []byte("return 1")
	sha := s.see(digestOf(body), body, origin{}).sha
	var (
		loading sync.WaitGroup
		done    atomic.Bool
	)
	loading.Go(func() {
		defer done.Store(true)
		for range 100_000 {
			s.remember(body)
		}
	})
	defer loading.Wait()
	for !done.Load() {
		if s.lookup(sha) == nil {
			t.Fatal("an EVALSHA would not have found it")
		}
	}
}

func TestNewScriptsPushNoLoadedOneOut(t *testing.T) {
	s := New(nil, nil, memory.New(1<<30), nil)
	loaded := s.remember([]byte("return 0"))
	for _, width := range []int{1, 20_000} {
		for i := range 2 * maxSeen {
			body := fmt.Appendf(nil, "return %*d", width, i+1)
			s.see(digestOf(body), body, origin{})
		}
		count, bytes := 0, 0
		for _, entry := range s.index.Range {
			if entry != loaded {
				count, bytes = count+1, bytes+len(entry.(*cached).body)
			}
		}
		if s.lookup(loaded.sha) != loaded || count > maxSeen || bytes > 8<<20 {
			t.Errorf("%d other scripts have %d bytes, and the loaded one is found as %p", count, bytes, s.lookup(loaded.sha))
		}
	}
}
