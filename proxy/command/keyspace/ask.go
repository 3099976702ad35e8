package keyspace

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// keyOverhead is the memory that holding a key takes, besides its bytes.
const keyOverhead = 64

// question is one SCAN for one node. A SCAN has no key, so no redirect would tell that the node is the wrong one.
type question struct {
	target nodes.Target
	// addr is where the target is thought to be, and expected what was last seen there.
	addr     string
	expected *node
	// scan may be nil, to learn only about the node.
	scan resp.Args
}

// answer is a SCAN's reply, and what its node was like when it ran.
type answer struct {
	node   *node
	cursor uint64
	keys   resp.Scalars
}

func (k *keyspace) question(run *engine.Run, target nodes.Target) question {
	q := question{target: target, addr: cmp.Or(target.Addr, run.Map().Primary(target.Slot))}
	k.mu.Lock()
	defer k.mu.Unlock()
	q.expected = cmp.Or(k.seen[q.addr], &node{})
	return q
}

func (k *keyspace) remember(addr string, n *node) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if m := k.cluster.Map(); m != k.seenUnder {
		k.seen, k.seenUnder = map[string]*node{}, m
	}
	k.seen[addr] = n
}

// ask sends questions side by side. Describing a node costs more than a page, so the scans of a turn share one
// description, which follows them on their link. A node that is then as it was before them was so in between. Any other
// is asked again, with its description in the same transaction.
func (k *keyspace) ask(run *engine.Run, questions ...question) ([]answer, error) {
	answers := make([]answer, len(questions))
	var (
		asked    []int
		requests []nodes.Request
	)
	for i, q := range questions {
		if q.scan != nil && q.expected.runID != "" {
			asked, requests = append(asked, i), append(requests,
				nodes.Request{Target: nodes.Node(q.addr), Login: run.Own(), Args: q.scan}, // one try, since a second could follow the description
				nodes.Request{Target: q.target, Login: run.Own(), Pipeline: describe, Joins: true})
		}
	}
	held := run.Memory.Held()
	defer run.Memory.ShrinkTo(held) // only the keys are kept
	results := run.Send(requests...)
	for n, i := range asked {
		q, scanned, described := questions[i], results[2*n], results[2*n+1]
		if described.Err != nil {
			return nil, described.Err
		}
		a, err := readAnswer(append(described.Reply.Elems(), scanned.Reply), cmp.Or(scanned.Err, described.Failure()))
		if err == nil && described.From.Addr == q.addr && a.node.runID == q.expected.runID && a.node.SameState(q.expected.NodeLine) {
			answers[i] = a
		}
	}

	asked, requests = nil, nil
	for i, q := range questions {
		if answers[i].node == nil {
			request := nodes.Request{Target: q.target, Login: run.Own(), Multi: describe}
			if q.scan != nil {
				request.Multi = append(slices.Clip(describe), q.scan)
			}
			asked, requests = append(asked, i), append(requests, request)
		}
	}
	for n, result := range run.Send(requests...) {
		a, err := readAnswer(result.Reply.Elems(), result.Failure())
		if err != nil {
			return nil, err
		}
		answers[asked[n]] = a
		k.remember(result.From.Addr, a.node)
	}
	return answers, nil
}

// readAnswer takes the replies to describe, and to a SCAN if there was one.
func readAnswer(replies []resp.Value, failure error) (a answer, err error) {
	if err := cmp.Or(failure, resp.FirstError(replies).Err()); err != nil {
		return a, err
	}
	if a.node, err = readNode(replies); err != nil || len(replies) == len(describe) {
		return a, err
	}
	a.keys = resp.Scalars(replies[len(describe)])
	cursor, _ := a.keys.Next()
	a.cursor, err = strconv.ParseUint(string(cursor), 10, 64)
	return a, err
}

// keep gives the keys of some slots, without the proxy's own.
func (a answer) keep(account *memory.Account, wanted func(slot int) bool) ([][]byte, error) {
	const usualKey = 12
	size := len(a.keys)
	keys := make([][]byte, 0, min(size/usualKey, keysPerStep))
	for key, ok := a.keys.Next(); ok; key, ok = a.keys.Next() {
		if wanted(slotmap.Slot(key)) && !slotmap.Reserved(key) {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, nil
	}
	return keys, account.Grow(2*size + len(keys)*keyOverhead) // in the node's reply, and in the client's
}
