// Package peers lets a proxy put a question to the other proxies of its cluster. It never gives a partial answer.
//
// Each proxy listens to an inbox, which is a shard channel of its own, on two nodes. Its links are apart from those of
// clients and of holds. A lone proxy listens to nothing, and nothing is published but questions and their answers.
//
// No client can subscribe to an inbox, but a script could publish to one. So a question must carry its receiver's
// token, and an answer its question's number. Both are random, and are only ever sent to inboxes.
package peers

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// ErrGone says that a proxy is no longer a member.
var ErrGone = errors.New("the proxy has left the cluster")

// maxAnswer keeps a message below the nodes' default limit on a subscriber's output.
const maxAnswer = 24 << 20

// Members says which proxies there are. Any goroutine may use it.
type Members interface {
	ID() uint64
	// Peers are the others.
	Peers() []uint64
	// Recheck says that one of them may have gone.
	Recheck()
}

// Network is one proxy's end. Make its topics before Run; any goroutine may use them after that.
type Network struct {
	cluster *nodes.Cluster
	budget  *memory.Budget
	members Members
	token   secret
	topics  map[string]func(ctx context.Context, question []byte) ([]byte, error)
	// route picks the inbox slot that is tried first.
	route atomic.Uint32

	mu sync.Mutex
	// tokens has those of the other proxies.
	tokens map[uint64]secret
	// open has the questions that wait for their answers.
	open map[secret]chan message
	// taken has the questions of the present timeout and of the one before. One may come by both routes.
	taken [2]map[secret]bool
}

// New makes a Network, which needs Run.
func New(cluster *nodes.Cluster, budget *memory.Budget, members Members) *Network {
	return &Network{
		cluster: cluster, budget: budget, members: members, token: newSecret(),
		topics: map[string]func(context.Context, []byte) ([]byte, error){},
		tokens: map[uint64]secret{}, open: map[secret]chan message{}, taken: [2]map[secret]bool{{}, {}},
	}
}

// Name is what BITSPAN.STATUS calls a proxy.
func Name(proxy uint64) string { return strconv.FormatUint(proxy, 36) }

// Topic is a kind of question, Q, with its answer, A. They travel as gobs, so a later release may add fields.
type Topic[Q, A any] struct {
	network *Network
	name    string
	answer  func(context.Context, Q) (A, error)
}

// NewTopic has answer called, on a goroutine and at most once, for each question of that name.
func NewTopic[Q, A any](n *Network, name string, answer func(context.Context, Q) (A, error)) *Topic[Q, A] {
	n.topics[name] = func(ctx context.Context, encoded []byte) ([]byte, error) {
		question, err := decode[Q](encoded)
		if err != nil {
			return nil, err
		}
		a, err := answer(ctx, question)
		if err != nil {
			return nil, err
		}
		return encode(a)
	}
	return &Topic[Q, A]{n, name, answer}
}

// Ask asks one other proxy.
func (t *Topic[Q, A]) Ask(ctx context.Context, proxy uint64, question Q) (answer A, err error) {
	encoded, err := encode(question)
	if err == nil {
		encoded, err = t.network.ask(ctx, proxy, t.name, encoded)
	}
	if err != nil {
		return answer, fmt.Errorf("proxy %s (see BITSPAN.STATUS): %w", Name(proxy), err)
	}
	return decode[A](encoded)
}

// Alone reports whether there is no other proxy.
func (t *Topic[Q, A]) Alone() bool { return len(t.network.members.Peers()) == 0 }

// AskOthers gives the answer of every other proxy, by its ID, or else an error.
func (t *Topic[Q, A]) AskOthers(ctx context.Context, question Q) (map[uint64]A, error) {
	var (
		proxies       = t.network.members.Peers()
		answers, errs = make([]A, len(proxies)), make([]error, len(proxies))
		asking        sync.WaitGroup
	)
	for i, proxy := range proxies {
		asking.Go(func() { answers[i], errs[i] = t.Ask(ctx, proxy, question) })
	}
	asking.Wait()
	byProxy := map[uint64]A{}
	for i, err := range errs {
		if err == nil {
			byProxy[proxies[i]] = answers[i]
		} else if !errors.Is(err, ErrGone) {
			return nil, err
		}
	}
	return byProxy, nil
}

// AskAll is AskOthers with this proxy's own answer too.
func (t *Topic[Q, A]) AskAll(ctx context.Context, question Q) (map[uint64]A, error) {
	own, err := t.answer(ctx, question)
	if err != nil {
		return nil, err
	}
	answers, err := t.AskOthers(ctx, question)
	if err == nil {
		answers[t.network.members.ID()] = own
	}
	return answers, err
}

func encode(value any) ([]byte, error) {
	var b bytes.Buffer
	err := gob.NewEncoder(&b).Encode(value)
	return b.Bytes(), err
}

func decode[T any](encoded []byte) (value T, err error) {
	err = gob.NewDecoder(bytes.NewReader(encoded)).Decode(&value)
	return value, err
}

func newSecret() (s secret) {
	_, _ = rand.Read(s[:]) // it never fails
	return s
}

func (n *Network) isMember(proxy uint64) bool { return slices.Contains(n.members.Peers(), proxy) }

func (n *Network) ask(ctx context.Context, proxy uint64, topic string, body []byte) ([]byte, error) {
	timeout := n.cluster.Timeout()
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it did not answer within %v", timeout))
	defer cancel()
	for {
		reply, err := n.exchange(ctx, proxy, message{kind: question, topic: topic, body: body})
		switch {
		case err != nil:
			return nil, err
		case reply.kind == failure:
			return nil, errors.New(string(reply.body))
		case reply.kind == answer:
			return reply.body, nil
		}
		n.mu.Lock()
		n.tokens[proxy] = reply.token
		n.mu.Unlock()
	}
}

// exchange sends a question, and waits for whatever comes back under its number.
func (n *Network) exchange(ctx context.Context, proxy uint64, m message) (message, error) {
	replies := make(chan message, 1)
	n.mu.Lock()
	m.number, m.token = newSecret(), n.tokens[proxy]
	n.open[m.number] = replies
	n.mu.Unlock()
	defer func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		delete(n.open, m.number)
	}()
	if err := n.send(ctx, proxy, m); err != nil {
		return message{}, err
	}
	for turn := 1; ; turn++ {
		n.doubtMembers(turn)
		select {
		case reply := <-replies:
			return reply, nil
		case <-ctx.Done():
			return message{}, context.Cause(ctx)
		case <-time.After(checkEvery):
			if !n.isMember(proxy) {
				return message{}, ErrGone
			}
		}
	}
}

// receive takes a message from an inbox, and does not block.
func (n *Network) receive(ctx context.Context, m message) {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case m.kind != question:
		if replies := n.open[m.number]; replies != nil {
			delete(n.open, m.number)
			replies <- m
		}
	case m.token != n.token:
		go n.reply(ctx, m, message{kind: introduction, token: n.token})
	case !n.taken[0][m.number] && !n.taken[1][m.number]:
		n.taken[0][m.number] = true
		go func() {
			if body, err := n.answer(ctx, m); err != nil {
				n.reply(ctx, m, message{kind: failure, body: []byte(err.Error())})
			} else {
				n.reply(ctx, m, message{kind: answer, body: body})
			}
		}()
	}
}

func (n *Network) answer(ctx context.Context, m message) (body []byte, err error) {
	defer panics.Catch(&err)
	topic := n.topics[m.topic]
	if topic == nil {
		return nil, errors.New("it is of a release that cannot answer this")
	}
	body, err = topic(ctx, m.body)
	if len(body) > maxAnswer {
		return nil, fmt.Errorf("its answer has more than %d MiB", maxAnswer>>20)
	}
	return body, err
}

func (n *Network) reply(ctx context.Context, to, m message) {
	ctx, cancel := context.WithTimeout(ctx, n.cluster.Timeout())
	defer cancel()
	m.number = to.number
	_ = n.send(ctx, to.from, m) // the asker reports an answer that does not come
}
