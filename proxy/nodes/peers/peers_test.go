package peers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/proxy/nodes/nodestest"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
)

// proxy is a member. It finds that another has left only when it is told to check.
type proxy struct {
	*Network
	id      uint64
	others  atomic.Pointer[[]uint64]
	running []uint64
	// answered counts the calls of its topic, which adds its ID to a number.
	answered atomic.Int32
	add      *Topic[uint64, uint64]
}

func (p *proxy) ID() uint64      { return p.id }
func (p *proxy) Peers() []uint64 { return *p.others.Load() }

func (p *proxy) Recheck() {
	p.others.Store(new(slices.DeleteFunc(slices.Clone(p.Peers()), func(id uint64) bool { return !slices.Contains(p.running, id) })))
}

// startProxies makes proxies 1 to 3, which also take the absent ones for members. Their node gives each message to its
// inbox twice, as when both routes work, and has no listener on the first route.
func startProxies(t *testing.T, absent ...uint64) map[uint64]*proxy {
	var ready sync.WaitGroup
	ready.Add(1)
	defer ready.Done()
	proxies, running := map[uint64]*proxy{}, []uint64{1, 2, 3}
	cluster := nodestest.Start(t, func(conn redcon.Conn, command string) {
		ready.Wait()
		words, listeners := strings.SplitN(command, " ", 3), 0
		for id, p := range proxies {
			if m, ok := readMessage([]byte(words[2])); ok && words[1] == scratch.Inbox(inboxSlots[1], id) {
				p.receive(t.Context(), m)
				p.receive(t.Context(), m)
				listeners++
			}
		}
		conn.WriteInt(listeners)
	}, nil)
	for i, id := range running {
		p := &proxy{id: id, running: running}
		p.others.Store(new(slices.Concat(running[:i], running[i+1:], absent)))
		p.Network = New(cluster.Cluster, memory.New(64<<20), p)
		p.add = NewTopic(p.Network, "add", func(_ context.Context, n uint64) (uint64, error) {
			p.answered.Add(1)
			if n == id {
				return 0, errors.New("that is its own number")
			}
			return n + id, nil
		})
		proxies[id] = p
	}
	return proxies
}

func TestEachProxyAnswersOnceAndOneThatHasLeftIsLeftOut(t *testing.T) {
	proxies := startProxies(t, 4)
	answers, err := proxies[1].add.AskAll(t.Context(), 10)
	if err != nil || !maps.Equal(answers, map[uint64]uint64{1: 11, 2: 12, 3: 13}) {
		t.Errorf("got %v, %v", answers, err)
	}
	for id, p := range proxies {
		if n := p.answered.Load(); n != 1 {
			t.Errorf("proxy %d answered %d times", id, n)
		}
	}
}

func TestAnAnswerIsNeverPartial(t *testing.T) {
	asker := startProxies(t)[1]
	if answers, err := asker.add.AskAll(t.Context(), 3); answers != nil || !strings.Contains(fmt.Sprint(err), "proxy 3") {
		t.Errorf("when a proxy fails, got %v, %v", answers, err)
	}
	newer := &Topic[uint64, uint64]{network: asker.Network, name: "newer"}
	if answers, err := newer.AskOthers(t.Context(), 0); answers != nil || !strings.Contains(fmt.Sprint(err), "release") {
		t.Errorf("when proxies lack the topic, got %v, %v", answers, err)
	}
}

func TestAQuestionWithoutTheTokenOnlyGetsAnIntroduction(t *testing.T) {
	proxies := startProxies(t)
	body, _ := encode(uint64(10))
	reply, err := proxies[1].exchange(t.Context(), 2, message{kind: question, topic: "add", body: body})
	if err != nil || reply.kind != introduction || proxies[2].answered.Load() != 0 {
		t.Errorf("got %+v, %v", reply, err)
	}
}

func TestAMessageThatIsCutShortIsIgnored(t *testing.T) {
	encoded := message{kind: question, topic: "add"}.encode()
	for n := range len(encoded) + 1 {
		if _, ok := readMessage(encoded[:n]); ok != (n == len(encoded)) {
			t.Errorf("%d of %d bytes: ok is %v", n, len(encoded), ok)
		}
	}
}
