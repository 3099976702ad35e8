package session

import (
	"testing"

	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/engine/enginetest"
)

func TestWhichRequestsMustWaitForAnEarlierOne(t *testing.T) {
	request := func(line string) *request {
		call := enginetest.Call(t, line, nil)
		r := &request{life: life{command: call.Command, slot: call.Route.Slot}}
		r.Write = call.Command.Write || call.Queued != nil
		r.opaque = r.Write && call.Command.Script
		if call.Route.Kind == planner.Forward {
			r.hashKeys(call.Route.Keys)
		} else {
			r.plan = call
		}
		return r
	}
	for _, test := range []struct {
		earlier, later string
		waits          bool
	}{
		{"SET a 1", "GET a", false}, // one link keeps their order
		{"MSET a 1 {a}2 2", "GET a", true},
		{"MGET a {a}2", "GET a", false},
		{"MGET a {a}2", "SET a 1", true},
		{"SET a 1", "BITOP OR d a b", true},
		{"GET a", "BITOP OR d a b", false},
		{"GET d", "BITOP OR d a b", true},
		{"BITOP OR d a b", "BITOP OR e a b", false},
		{"BITOP OR d a b", "BITOP OR e d b", true},
		{"BITOP OR d a b", "SETBIT a 1 1", true},
		{"BITOP OR d a b", "SET c 1", false},
		{"MULTI SET a 1 ; GET b", "GET b", false},
		{"MULTI SET a 1 ; GET b", "GET a", true},
		{"BITOP OR d a b", "EVAL script 1 {a}2", true},
		{"EVAL script 1 {a}2", "BITOP OR d a b", true},
	} {
		var h hazards
		earlier := request(test.earlier)
		h.add(earlier)
		if got := h.block(request(test.later)); got != test.waits {
			t.Errorf("%s after %s: waits is %v", test.later, test.earlier, got)
		}
		h.remove(earlier)
		if len(h.keys) > 0 || h.block(request(test.later)) {
			t.Errorf("%s leaves a trace", test.earlier)
		}
	}
}
