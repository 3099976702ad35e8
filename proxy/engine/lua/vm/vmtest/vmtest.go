// Package vmtest runs Lua for tests, with no Redis around it.
package vmtest

import (
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

// Run gives a source's results, or else its error. open sets the globals.
func Run(t *testing.T, source string, open func(*vm.State)) string {
	t.Helper()
	state := vm.NewState()
	state.Poll = func(*vm.Thread) error { return nil }
	main := state.Main
	open(state)
	fn, err := main.LoadSource(source, "@user_script")
	if err != nil {
		t.Fatal(err)
	}
	var results []string
	err = state.Run(1<<30, func() {
		count := 1
		if thrown, ok := main.Try(func() { count = main.Invoke(fn) }, nil); !ok {
			main.Push(thrown)
		}
		for range count {
			results = slices.Insert(results, 0, vm.Describe(main.Pop()))
		}
	})
	if err != nil {
		t.Fatal(err)
	}
	return strings.Join(results, " ")
}
