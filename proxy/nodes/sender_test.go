package nodes_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/nodestest"
)

// drop stands for a node that closes the link in place of a reply.
const drop = "drop"

// rig is a cluster whose nodes echo each command that has no other reply, and answer BLOCK only after unblock.
type rig struct {
	*nodestest.Cluster
	// blocked gets a value for each BLOCK that arrives.
	blocked chan struct{}
	unblock func()

	mu sync.Mutex
	// replies has a command's next replies. In them, "other" stands for the second node's address.
	replies map[string][]string
	// heard has each command after the number of its node.
	heard []string
}

func newRig(t *testing.T, replies map[string][]string) *rig {
	blocking, unblock := context.WithCancel(t.Context())
	r := &rig{replies: replies, blocked: make(chan struct{}, 100), unblock: unblock}
	node := func(number int) nodestest.Script {
		return func(conn redcon.Conn, command string) {
			switch reply := r.hear(number, command); {
			case reply == drop:
				_ = conn.Close()
			case reply != "":
				conn.WriteRaw([]byte(reply + "\r\n"))
			case command == "ROLE":
				conn.WriteAny([]string{"master"})
			case strings.HasPrefix(command, "BLOCK"):
				r.blocked <- struct{}{}
				<-blocking.Done()
				fallthrough
			default:
				conn.WriteBulkString(command)
			}
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.Cluster = nodestest.Start(t, node(0), node(1))
	return r
}

func (r *rig) hear(node int, command string) (reply string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.heard = append(r.heard, fmt.Sprintf("%d %.20s", node, command))
	name, _, _ := strings.Cut(command, " ")
	if next := r.replies[name]; len(next) > 0 {
		reply, r.replies[name] = next[0], next[1:]
	}
	return strings.ReplaceAll(reply, "other", r.Addrs[1])
}

func (r *rig) log() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return strings.Join(r.heard, ", ")
}

// start sends batches in one turn, and gives a function that waits for their results.
func (r *rig) start(batches ...*nodes.Batch) (results func() []nodes.Result) {
	var open sync.WaitGroup
	open.Add(len(batches))
	r.OnLoop(func() {
		for _, b := range batches {
			b.Done = open.Done
			r.Sender.Send(b)
		}
	})
	return func() (all []nodes.Result) {
		open.Wait()
		for _, b := range batches {
			all = append(all, b.Results...)
		}
		return all
	}
}

func request(line string) nodes.Request {
	return nodes.Request{Target: nodes.Slot(7), Login: link.Own(resp.RESP2), Args: resp.Command(strings.Fields(line))}
}

func joining(line string, alone bool) nodes.Request {
	r := request(line)
	r.Joins, r.Alone = true, alone
	return r
}

func batch(requests ...nodes.Request) *nodes.Batch { return &nodes.Batch{Requests: requests} }

// show gives each result's reply or error.
func show(results []nodes.Result) string {
	var shown []string
	for _, result := range results {
		switch {
		case result.Err != nil:
			shown = append(shown, result.Err.Error())
		case result.Reply.Kind() == resp.Array:
			shown = append(shown, fmt.Sprintf("%s", result.Reply.Strings()))
		default:
			shown = append(shown, result.Reply.Text())
		}
	}
	return strings.Join(shown, ", ")
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestOnlyWhatCannotRunTwiceIsSentAgain(t *testing.T) {
	const down = "-CLUSTERDOWN The cluster is down"
	for name, test := range map[string]struct {
		write          bool
		replies        []string
		heard, outcome string
	}{
		"a moved write":             {true, []string{"-MOVED 7 other"}, "0 X, 1 X", "X"},
		"a write in a migration":    {true, []string{"-ASK 7 other"}, "0 X, 1 ASKING, 1 X", "X"},
		"a write that is put off":   {true, []string{down, down}, "0 X, 0 X, 0 X", "X"},
		"a write that fails":        {true, []string{"-WRONGTYPE no"}, "0 X", "WRONGTYPE no"},
		"a write without an answer": {true, []string{drop}, "0 X", "may or may not have run"},
		"a read without an answer":  {false, []string{drop}, "0 X, 0 X", "X"},
		"a read that ends links":    {false, slices.Repeat([]string{drop}, 9), "0 X, 0 X, 0 X, 0 X", "client-output-buffer-limit"},
	} {
		t.Run(name, func(t *testing.T) {
			r, x := newRig(t, map[string][]string{"X": test.replies}), request("X")
			x.Write = test.write
			if got := show(r.Send(t.Context(), x)); !strings.Contains(got, test.outcome) {
				t.Errorf("got %s", got)
			}
			expect(t, r.log(), test.heard)
		})
	}
}

func TestARequestThatIsLateGetsOneTry(t *testing.T) {
	r, late := newRig(t, map[string][]string{"X": {"-LOADING Redis is loading"}}), batch(request("X"))
	late.Deadline = time.Unix(1, 0)
	if err := r.start(late)()[0].Err; !nodes.NotRun(err) {
		t.Errorf("got %v", err)
	}
	expect(t, r.log(), "0 X")
}

func TestABatchIsWrittenInOrderAndATransactionInOnePiece(t *testing.T) {
	r, multi := newRig(t, nil), request("")
	multi.Args, multi.Multi = nil, []resp.Args{resp.Command("B"), resp.Command("C")}
	expect(t, show(r.Send(t.Context(), request("A"), multi, request("D"))), "A, EXEC, D")
	expect(t, r.log(), "0 A, 0 MULTI, 0 B, 0 C, 0 EXEC, 0 D")
}

func TestCancellingWaitsOnlyForAWriteThatIsUnderWay(t *testing.T) {
	r, write := newRig(t, nil), request("BLOCK")
	write.Write = true
	b := batch(write, request("GET"))
	results := r.start(b)
	<-r.blocked
	r.OnLoop(func() { b.Cancel(errors.New("cancelled")) })
	r.unblock()
	expect(t, show(results()), "BLOCK, cancelled")
}

type closedFence struct{}

func (closedFence) Fence(string) error { return errors.New("fenced") }

func TestEqualRequestsOfATurnAreSentOnceAndAfterTheOthers(t *testing.T) {
	r, get := newRig(t, nil), joining("GET a", false)
	fenced := func() *nodes.Batch { return &nodes.Batch{Requests: []nodes.Request{get}, Fence: closedFence{}} }
	pipeline := get
	pipeline.Args, pipeline.Pipeline = nil, []resp.Args{resp.Command("P"), resp.Command("Q")}
	results := r.start(fenced(), batch(get, pipeline, joining("GET b", false)), fenced(), batch(request("SET"), get, pipeline))
	expect(t, show(results()), "fenced, GET a, [P Q], GET b, fenced, SET, GET a, [P Q]")
	expect(t, r.log(), "0 SET, 0 GET a, 0 P, 0 Q, 0 GET b")
}

func TestJoinedRequestsAreAllSentAgain(t *testing.T) {
	for _, first := range []string{drop, "-MOVED 7 other"} {
		r, get := newRig(t, map[string][]string{"GET": {first}}), joining("GET a", false)
		expect(t, show(r.Send(t.Context(), get, get, get)), "GET a, GET a, GET a")
	}
}

func TestAJoinedRequestOutlivesTheOneThatWasSent(t *testing.T) {
	r, sent := newRig(t, nil), batch(joining("BLOCK", true))
	results := r.start(sent, batch(joining("BLOCK", true)))
	<-r.blocked
	r.OnLoop(func() { sent.Cancel(errors.New("cancelled")) })
	r.unblock()
	expect(t, show(results()), "cancelled, BLOCK")
	expect(t, r.log(), "0 BLOCK")
}

func TestPrivateLinksAreBoundedAndQueuedFor(t *testing.T) {
	r, block, wait := newRig(t, nil), request("BLOCK"), joining("WAIT", true)
	block.Alone = true
	blockers := r.start(batch(slices.Repeat([]nodes.Request{block}, 2*nodestest.PrivateLinks)...))
	for range nodestest.PrivateLinks {
		<-r.blocked
	}
	late := batch(wait)
	late.Deadline = time.Unix(1, 0)
	if err := r.start(late)()[0].Err; !nodes.NotRun(err) {
		t.Errorf("one that queued past its deadline got %v", err)
	}
	first := batch(wait)
	waiters := r.start(first, batch(wait, wait))
	expect(t, show(r.Send(t.Context(), request("SHARED"))), "SHARED")
	r.OnLoop(func() {
		first.Cancel(errors.New("cancelled"))
		expect(t, fmt.Sprint(r.Sender.Links.PrivateLinks()), fmt.Sprint(nodestest.PrivateLinks))
	})
	r.unblock()
	expect(t, show(blockers()), strings.Repeat("BLOCK, ", 2*nodestest.PrivateLinks-1)+"BLOCK")
	expect(t, show(waiters()), "cancelled, WAIT, WAIT")
	expect(t, fmt.Sprint(strings.Count(r.log(), "WAIT")), "1")
}

// A shared link outlives a request that is cancelled, and so must not refer to its caller's memory.
func TestARequestIsCopiedWhenItReturnsToASharedLink(t *testing.T) {
	const size = 64 << 10
	r := newRig(t, map[string][]string{"BLOCK": {drop, "-CLUSTERDOWN The cluster is down"}})
	b := batch(request("BLOCK " + strings.Repeat("x", size)))
	b.Memory = &memory.Account{Budget: memory.New(64 << 20)}
	results := r.start(b)
	<-r.blocked
	if held := b.Memory.Held(); held < size {
		t.Errorf("only %d bytes are counted", held)
	}
	r.unblock()
	if reply := results()[0].Reply; b.Memory.Held() != len(reply) {
		t.Errorf("%d bytes are counted for a reply of %d", b.Memory.Held(), len(reply))
	}
}

func TestAWriteToAllPrimariesRunsOnceOnEach(t *testing.T) {
	r, flush := newRig(t, nil), request("FLUSH")
	flush.Target, flush.Write = nodes.To(nodes.AllPrimaries), true
	answers, err := r.Broadcast(t.Context(), flush)
	if err != nil || len(answers) != 2 || strings.Count(r.log(), "FLUSH") != 2 {
		t.Errorf("got %v, %v after %s", answers, err, r.log())
	}
}

func TestABroadcastIsNeverPartial(t *testing.T) {
	r, flush := newRig(t, map[string][]string{"FLUSH": {"+OK", drop}}), request("FLUSH")
	flush.Target, flush.Write = nodes.To(nodes.AllNodes), true
	if answers, err := r.Broadcast(t.Context(), flush); answers != nil || !nodes.MayHaveRun(err) {
		t.Errorf("got %v, %v", answers, err)
	}
}

func TestAScriptFollowsAMigrationToANodeWithoutSlots(t *testing.T) {
	r := newRig(t, nil)
	ask := nodes.Verdict{Action: nodes.Resend, Redirect: nodes.Redirect{Kind: nodes.Ask, Slot: 7, Addr: r.Addrs[1]}}
	if to := r.Follow(ask, true); to != (nodes.Place{Addr: r.Addrs[1], Asking: true}) {
		t.Errorf("it goes to %+v", to)
	}
}
