package peers

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/pause"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	checkEvery = 200 * time.Millisecond
	// recheckTurns is how many checks pass before the members are doubted, and pingTurns before an inbox's link is.
	recheckTurns = 3
	pingTurns    = 25
	// routePatience is how long a message waits for one node before it tries the other.
	routePatience = time.Second
)

// inboxSlots are far apart, so that proxies can still talk while one shard is down.
var inboxSlots = [...]int{0, slotmap.Slots - 1}

// login gives the messages links of their own.
var login = link.Login{Identity: link.Own(resp.RESP2).Identity, Proto: resp.RESP2, Keyless: true, Name: "bitspan-peers"}

// Run listens until ctx ends.
func (n *Network) Run(ctx context.Context) {
	var inboxes sync.WaitGroup
	defer inboxes.Wait()
	for _, slot := range inboxSlots {
		inboxes.Go(func() {
			for pause.For(ctx, checkEvery) {
				if len(n.members.Peers()) > 0 {
					n.listen(ctx, slot)
				}
			}
		})
	}
	for pause.For(ctx, n.cluster.Timeout()) {
		n.mu.Lock()
		n.taken = [2]map[secret]bool{{}, n.taken[0]}
		maps.DeleteFunc(n.tokens, func(proxy uint64, _ secret) bool { return !n.isMember(proxy) })
		n.mu.Unlock()
	}
}

// listen returns when the slot has another primary, the link fails, or the proxy is alone.
func (n *Network) listen(ctx context.Context, slot int) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	addr := n.cluster.Map().Primary(slot)
	inbox, err := n.cluster.OpenPush(ctx, addr, login)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, inbox.Close)
	// An answer that is being made outlives the link that its question came on.
	answering := context.WithoutCancel(ctx)
	go func() {
		defer cancel()
		_ = inbox.Listen(n.budget, func(pushed resp.Value) {
			switch elems := pushed.Elems(); {
			case len(elems) != 3:
			case elems[0].Text() == "sunsubscribe": // the slot has moved
				cancel()
			case elems[0].Text() == "smessage":
				if m, ok := readMessage(elems[2].Bytes()); ok {
					n.receive(answering, m)
				}
			}
		})
	}()
	refusals, err := inbox.Do(resp.Command("SSUBSCRIBE", scratch.Inbox(slot, n.members.ID())))
	if len(refusals) > 0 {
		n.cluster.Suspect()
		return
	}
	for turn := 1; err == nil && pause.For(ctx, checkEvery); turn++ {
		if n.cluster.Map().Primary(slot) != addr || len(n.members.Peers()) == 0 {
			return
		}
		if turn%pingTurns == 0 {
			_, err = inbox.Do()
		}
	}
}

// send publishes a message until a node says that it had a listener.
func (n *Network) send(ctx context.Context, proxy uint64, m message) error {
	m.from = n.members.ID()
	encoded := m.encode()
	for turn := 1; ; turn++ {
		route := n.route.Load()
		for range inboxSlots {
			if n.publish(ctx, inboxSlots[int(route)%len(inboxSlots)], proxy, encoded) {
				n.route.Store(route)
				return nil
			}
			route++
		}
		if !n.isMember(proxy) {
			return ErrGone
		}
		n.doubtMembers(turn)
		if !pause.For(ctx, checkEvery) {
			return context.Cause(ctx)
		}
	}
}

func (n *Network) publish(ctx context.Context, slot int, proxy uint64, encoded []byte) (heard bool) {
	ctx, cancel := context.WithTimeout(ctx, min(routePatience, n.cluster.Timeout()/4))
	defer cancel()
	args := resp.Command("SPUBLISH", scratch.Inbox(slot, proxy), encoded)
	listeners, err := n.cluster.Do(ctx, nodes.Request{Target: nodes.Slot(slot), Login: login, Args: args})
	return err == nil && listeners.Err() == nil && listeners.Int() > 0
}

// doubtMembers is called in each turn of the wait for a proxy, which may have gone without anyone having noticed.
func (n *Network) doubtMembers(turn int) {
	if turn%recheckTurns == 0 {
		n.members.Recheck()
	}
}
