package observe

import (
	"strings"
	"syscall"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestASilentProxyGivesAnErrorAndADeadOneIsLeftOut(t *testing.T) {
	s := start(t, harness.SharedCluster(t, harness.Redis88), "--timeout", "2s")
	monitor := s.near.Dial(t)
	monitor.Must("MONITOR")
	s.far.Signal(syscall.SIGSTOP)
	expectMatch(t, s.admin.Do("CLIENT", "LIST").Text(), "^ERR .*did not answer")
	if lines := monitor.UntilClosed(); len(lines) == 0 || !lines[len(lines)-1].HasError("ERR cannot show all commands") {
		t.Errorf("the monitor got %v", lines)
	}
	s.far.Kill()
	harness.Until(t, "the dead proxy is left out", func() bool { return !s.admin.Do("CLIENT", "LIST").IsError() })
}

func TestProxiesTalkAfterASlotMovesAndWhileAShardIsDown(t *testing.T) {
	s := start(t, harness.StartCluster(t, harness.Options{}))
	s.app(t, "app")
	listed := func() { expectMatch(t, s.admin.Must("CLIENT", "LIST").Text(), "name=app ") }
	listed()
	s.MoveSlot(t, 0, s.Nodes[1])
	s.MoveSlot(t, 16383, s.Nodes[0])
	listed()
	for _, node := range s.Nodes[:2] {
		node.Freeze()
		listed()
		node.Thaw()
	}
}

func TestNoClientCanHearOrForgeAQuestion(t *testing.T) {
	s := shared(t, harness.Redis88)
	victim, node := s.app(t, "victim"), harness.Dial(t, s.Nodes[0].Addr())
	s.admin.Must("CLIENT", "LIST")
	var inboxes []string
	harness.Until(t, "both proxies listen on the first node", func() bool {
		inboxes = node.Must("PUBSUB", "SHARDCHANNELS", "*:inbox").Texts()
		return len(inboxes) == 2
	})
	s.admin.Expect(harness.Array(), "PUBSUB", "SHARDCHANNELS")
	expectMatch(t, s.admin.Do("SSUBSCRIBE", inboxes[0]).Text(), "reserved")
	expectMatch(t, s.admin.Do("SPUBLISH", inboxes[0], "x").Text(), "reserved")

	// The test listens on the nodes, as no client can, to get a well-formed question.
	last := harness.Dial(t, s.Nodes[2].Addr())
	questions := make(chan string, 16)
	for _, c := range []*harness.Client{node, last} {
		for _, inbox := range c.Must("PUBSUB", "SHARDCHANNELS", "*:inbox").Texts() {
			ear := harness.Dial(t, c.RemoteAddr().String())
			ear.Must("SSUBSCRIBE", inbox)
			go func() {
				if message, err := ear.TryReceive(); err == nil && strings.Contains(string(message), "client|kill") {
					questions <- message.Elems()[2].Text()
				}
			}()
		}
	}
	s.admin.Expect(harness.Int(0), "CLIENT", "KILL", "TYPE", "pubsub")
	forged := []byte(<-questions)
	const number, token = 9, 25
	forged[number]++
	forged[token]++
	victim.Must("SUBSCRIBE", "news")
	for _, inbox := range inboxes {
		tag := inbox[:strings.Index(inbox, "}")+1]
		for _, message := range [][]byte{forged, forged[:20], nil} {
			s.admin.Must("EVAL", "return redis.call('SPUBLISH', ARGV[1], ARGV[2])", 1, tag, inbox, message)
		}
	}
	expectMatch(t, s.admin.Must("CLIENT", "LIST", "TYPE", "pubsub").Text(), "name=victim ")
	victim.Must("PING")
}
