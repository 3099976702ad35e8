package compat

import (
	"fmt"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestMessagesOfTransactionsArriveInOrder(t *testing.T) {
	const messages = 1000
	s := harness.Shared(t, harness.Redis88)
	listener := harness.StartProxy(t, s.Cluster).Dial(t)
	listener.Must("SUBSCRIBE", "ordered")
	publishers := []*harness.Client{s.Proxy.Dial(t), s.Proxy.Dial(t), s.Proxy.Dial(t)}
	miscounted := 0
	for i := range messages {
		key, publish := fmt.Sprint("k", i), command{"PUBLISH", "ordered", i}
		replies := publishers[i%len(publishers)].Pipeline([][]command{
			{{"MULTI"}, {"SET", key, i}, publish, {"EXEC"}},
			{{"MULTI"}, publish, {"EXEC"}},
			{{"WATCH", key}, {"MULTI"}, {"SET", key, i}, publish, {"EXEC"}},
			{{"MULTI"}, {"GET", key}, publish, {"EXEC"}},
		}[i%4]...)
		if results := replies[len(replies)-1].Elems(); len(results) == 0 {
			t.Fatalf("got %v", replies)
		} else if results[len(results)-1] != harness.Int(1) {
			miscounted++
		}
	}
	for i := range messages {
		expect(t, listener.Receive(), bulks("message", "ordered", fmt.Sprint(i)))
	}
	if miscounted > 0 {
		t.Errorf("%d of the PUBLISH commands do not count their receiver", miscounted)
	}
}

func TestATransactionThatAbortsPublishesNothing(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	listener, c := s.Proxy.Dial(t), dialPair(t, s, 2)
	listener.Must("SUBSCRIBE", "aborted")
	c.same("WATCH a\nSET a 1\nMULTI\nPUBLISH aborted no\nSET a 2\nEXEC\nWATCH a\nSET a 1\nMULTI\nPUBLISH aborted no\nEXEC")
	c.proxy.Must("PUBLISH", "aborted", "end")
	expect(t, listener.Receive(), bulks("message", "aborted", "end"))
}
