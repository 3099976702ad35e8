package nodes

import (
	"errors"
	"fmt"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
)

// Answer is one node's replies to a request for several nodes.
type Answer struct {
	Node slotmap.Node
	// Owner says that the node is a primary with slots.
	Owner   bool
	Replies []resp.Value
}

// Answers are in the order of the slot map, and are never partial.
type Answers []Answer

// Err is nil if no node refused the first command, and the nodes' own error if all did.
func (a Answers) Err() error {
	refused := func(answer Answer) bool { return answer.Replies[0].Err() != nil }
	first := slices.IndexFunc(a, refused)
	if first < 0 {
		return nil
	}
	ran := len(slices.DeleteFunc(slices.Clone(a), refused))
	if ran == 0 {
		return a[0].Replies[0].Err()
	}
	return fmt.Errorf("the command ran on only %d of %d nodes; %s said: %s", ran, len(a), a[first].Node.Addr, a[first].Replies[0].Text())
}

var (
	roleCommand   = resp.Command("ROLE")
	errIncomplete = Again(errors.New("some slots have no owner"))
)

// broadcast asks until it has an answer from each node that the latest map has in its scope.
type broadcast struct {
	batch    *Batch
	index    int
	scope    Scope
	commands []resp.Args
	// replies is by address. It has nil for a node that is being asked, or has been left out.
	replies map[string][]resp.Value
	// asking counts the tries under way, and answered the nodes that have run the commands.
	asking, answered int
}

func newBroadcast(b *Batch, index int) *broadcast {
	r := &b.Requests[index]
	all := &broadcast{batch: b, index: index, scope: r.Target.Scope, commands: r.Pipeline, replies: map[string][]resp.Value{}}
	if r.Args != nil {
		all.commands = []resp.Args{r.Args}
	}
	if all.scope == AllPrimaries {
		// A command without keys is never redirected, so nothing else would tell of a failover.
		all.commands = append(slices.Clip(all.commands), roleCommand)
	}
	return all
}

// members lists the nodes of a map that are in the scope.
func (all *broadcast) members(m *slotmap.Map) (members Answers) {
	for _, shard := range m.All() {
		members = append(members, Answer{Node: shard.Primary, Owner: len(shard.Ranges) > 0})
		for _, replica := range shard.Replicas {
			if all.scope != AllPrimaries {
				members = append(members, Answer{Node: replica})
			}
		}
	}
	return slices.DeleteFunc(members, func(a Answer) bool { return a.Node.Failing && !a.Owner && all.scope != AllNodesStrictly })
}

func (all *broadcast) newTry(addr string) *try {
	t := all.batch.newTry(all.index)
	t.broadcast, t.at = all, Place{Addr: addr}
	all.asking++
	return t
}

// advance asks the nodes that have not been asked, or gives the result if there are none. No try may be under way.
func (all *broadcast) advance() {
	m := all.batch.sender.cluster.Map()
	if !m.Complete() {
		all.newTry("").conclude(errIncomplete)
		return
	}
	var (
		answers Answers
		tries   []*try
	)
	for _, member := range all.members(m) {
		replies, asked := all.replies[member.Node.Addr]
		member.Replies = replies
		if replies != nil {
			answers = append(answers, member)
		} else if !asked || member.Owner {
			tries = append(tries, all.newTry(member.Node.Addr))
		}
	}
	if tries == nil {
		all.batch.settle(all.newTry(""), Result{Answers: answers})
	}
	for _, t := range tries {
		if t.broadcast == all && t.batch != nil { // one that fails at once ends the others
			t.start()
		}
	}
}

// demoted gives an outcome for the retry rule if a primary was wanted, and the node is none.
func (all *broadcast) demoted(t *try, reply resp.Value) error {
	if all.scope != AllPrimaries {
		return nil
	}
	replies := reply.Elems()
	if role := replies[len(replies)-1].Elems(); len(role) > 0 && role[0].Text() != "master" {
		return Again(fmt.Errorf("node %s is no longer a primary", t.at.Addr))
	}
	return nil
}

func (all *broadcast) take(t *try, reply resp.Value) {
	replies := reply.Elems()
	if all.scope == AllPrimaries {
		replies = replies[:len(replies)-1]
	}
	all.replies[t.at.Addr] = replies
	all.answered++
	all.finish(t)
}

func (all *broadcast) finish(t *try) {
	t.end()
	all.asking--
	if all.asking == 0 {
		all.advance()
	}
}

// miss takes the verdict on a node that has not answered.
func (all *broadcast) miss(t *try, verdict Verdict) {
	members := all.members(all.batch.sender.cluster.Map())
	i := slices.IndexFunc(members, func(a Answer) bool { return a.Node.Addr == t.at.Addr })
	spare := i >= 0 && !members[i].Owner
	_, refused := errors.AsType[*link.LoginError](verdict.Cause)
	switch {
	case spare && all.scope == AllPrimaries && !refused:
		all.replies[t.at.Addr] = nil
		all.finish(t)
	case verdict.Action == Fail || verdict.Action == FailUnknown:
		t.fail(verdict.Err(noSlot))
	case all.batch.cancelled != nil:
		t.fail(all.batch.cancelled)
	case all.asking > 1 && verdict.Action != FailTimedOut:
		// The last try to end has this node asked again, and by then it is known whether any other has run the commands.
		all.finish(t)
	case spare && members[i].Node.Failing && all.answered > 0: // no failover will take its place
		t.fail(Failure(PartRan, nil, "the command ran on only some nodes, because the cluster flags %s as failed; "+
			"start that node or remove it with CLUSTER FORGET, and send the command again", t.at.Addr))
	case verdict.Action != FailTimedOut:
		t.pause(func() { all.finish(t) })
	case t.Write && (all.answered > 0 || all.underWay()):
		t.fail(Failure(PartRan, verdict.Cause, "the command ran on only some nodes, so send it again (%v)", verdict.Cause))
	default:
		t.fail(verdict.Err(noSlot))
	}
}

func (all *broadcast) underWay() bool {
	return slices.ContainsFunc(all.batch.tries, func(t *try) bool { return t != nil && t.broadcast == all && t.link != nil })
}

// Agreed turns the result of a request for several nodes into the reply that all of them gave to its first command.
func Agreed(answers Answers, err error) ([]byte, error) {
	if err == nil {
		err = answers.Err()
	}
	if err != nil {
		return nil, err
	}
	return answers[0].Replies[0], nil
}

// Replies turns the result of a request for several nodes into each one's reply to its first command, unless any refused it.
func Replies(answers Answers, err error) ([]resp.Value, error) {
	if _, err := Agreed(answers, err); err != nil {
		return nil, err
	}
	replies := make([]resp.Value, len(answers))
	for i, answer := range answers {
		replies[i] = answer.Replies[0]
	}
	return replies, nil
}
