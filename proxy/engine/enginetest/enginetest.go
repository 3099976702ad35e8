// Package enginetest drives plans with scripted replies, so that their tests need no server.
package enginetest

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	_ "embed"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap"
	"github.com/bitspan/bitspan/slotmap/discovery"
)

// commandReply is what Redis 8.8 answers to COMMAND.
//
//go:embed command.resp.gz
var commandReply []byte

// Table is the command table of Redis 8.8.
var Table = sync.OnceValue(func() *planner.Table {
	in, err := gzip.NewReader(bytes.NewReader(commandReply))
	if err != nil {
		panic(err)
	}
	reply, err := resp.NewReader(in).Value(nil)
	if err != nil {
		panic(err)
	}
	table, err := planner.NewTable(reply)
	if err != nil {
		panic(err)
	}
	return table
})

// Call makes a call of a line such as "MSET a 1 b 2". "MULTI GET a ; SET b 1" gives an EXEC.
func Call(t testing.TB, line string, rules *policy.Policy) *client.Call {
	t.Helper()
	queued, isExec := strings.CutPrefix(line, "MULTI ")
	if isExec {
		line = "EXEC"
	}
	args := bytes.Fields([]byte(line))
	command, refusal := Table().Lookup(args)
	if refusal != "" {
		t.Fatalf("%s: %s", line, refusal)
	}
	login := link.Login{Proto: resp.RESP2}
	call := &client.Call{
		Client: &client.Client{Login: login}, Login: login, Command: command, Args: args, Route: command.Route(args, nil),
		Table: Table(), Policy: cmp.Or(rules, policy.Default()), Gone: t.Context(),
	}
	if isExec {
		for line := range strings.SplitSeq(queued, " ; ") {
			call.Queued = append(call.Queued, Call(t, line, rules))
			call.Queued[len(call.Queued)-1].InTransaction = true
		}
	}
	return call
}

// Nodes stands for a cluster of three shards.
type Nodes struct {
	// Replies has the encoded reply to each command, by its words. Any other gets +OK. A temporary key is written "tmp".
	Replies map[string]string
	// Answer, if not nil, may give the reply to a command that Replies lacks.
	Answer func(args resp.Args) string
	// Fail, if not nil, may give an error in place of a step's outcome. It gets the step's line.
	Fail func(line string) error
	// Steps has a line for each step that has been taken.
	Steps []string

	now time.Time
}

var threeShards = slotmap.New([]slotmap.Shard{
	{Primary: slotmap.Node{Addr: "node:0"}, Ranges: []slotmap.Range{{First: 0, Last: 5460}}},
	{Primary: slotmap.Node{Addr: "node:1"}, Ranges: []slotmap.Range{{First: 5461, Last: 10922}}},
	{Primary: slotmap.Node{Addr: "node:2"}, Ranges: []slotmap.Range{{First: 10923, Last: 16383}}},
})

// Now moves on only while a plan sleeps.
func (n *Nodes) Now() time.Time { return n.now }

// Timeout is the proxy's default.
func (*Nodes) Timeout() time.Duration { return link.DefaultTimeout }

// Map has three shards.
func (*Nodes) Map() *slotmap.Map { return threeShards }

// Limits are Redis's defaults.
func (*Nodes) Limits() discovery.Limits {
	return discovery.Limits{Bulk: 512 << 20, Request: 1 << 30, Clients: 10_000}
}

// Responsive is always true.
func (*Nodes) Responsive(link.Login, int) bool { return true }

// Silent is always false.
func (*Nodes) Silent(int) bool { return false }

// Private has no links.
func (*Nodes) Private(link.Login) *link.Private { return new(link.Private) }

// Run runs a handler to its end, and gives the reply that its client would get.
func (n *Nodes) Run(handler engine.Handler, call *client.Call) string {
	var stepper engine.Stepper
	defer stepper.Close()
	stepper.Run.View, stepper.Run.Caller = n, call.Login
	stepper.Run.NewKeyReleaser = func() func([]byte) {
		return func(key []byte) { n.Steps = append(n.Steps, "release "+string(key)) }
	}
	stepper.Run.Renew()
	step := stepper.Start(func(run *engine.Run) ([]byte, error) { return handler(run, call) })
	for step != nil {
		step = stepper.Next(n.take(step))
	}
	if stepper.Err != nil {
		return string(resp.AppendError(nil, stepper.Err))
	}
	return string(stepper.Reply)
}

func (n *Nodes) take(step *engine.Step) (outcome engine.Outcome) {
	var line string
	switch step.Kind {
	case engine.Send:
		line, outcome.Results = n.send(step.Requests)
	case engine.Check, engine.CheckBeside:
		line = "check " + show(step.Commands...)
	case engine.Acquire:
		line = "hold " + showClaims(step.Claims)
	case engine.Grow:
		line = "hold also " + showClaims(step.Claims)
	case engine.Commit:
		var parts []string
		for _, part := range step.Transaction.Parts {
			parts, outcome.Replies = append(parts, "["+show(part.Commands...)+"]"), append(outcome.Replies, n.answer(part.Commands...))
		}
		line = "commit " + strings.Join(parts, " ")
		if step.Transaction.Rest != nil {
			line += " and more"
		}
	case engine.Release:
		line = "release"
	case engine.Work:
		return engine.Outcome{Err: step.Work(context.Background())}
	case engine.Await:
		woken := make(chan struct{})
		step.Await(sync.OnceFunc(func() { close(woken) }))
		<-woken
		return outcome
	case engine.Sleep:
		line, n.now = "sleep", n.now.Add(step.Duration)
	}
	n.Steps = append(n.Steps, line)
	if n.Fail != nil {
		outcome.Err = n.Fail(line)
	}
	return outcome
}

func (n *Nodes) send(requests []nodes.Request) (line string, results []nodes.Result) {
	var shown []string
	for _, request := range requests {
		var result nodes.Result
		if request.Args != nil {
			shown, result.Reply = append(shown, show(request.Args)), n.answer(request.Args)[0]
		} else {
			commands := slices.Concat(request.Multi, request.Pipeline)
			shown, result.Reply = append(shown, "["+show(commands...)+"]"), resp.AppendElems(nil, n.answer(commands...))
		}
		if request.Visit != nil && result.Reply.Err() == nil {
			request.Visit(result.Reply)
			result.Reply = nil
		}
		results = append(results, result)
	}
	return "send " + strings.Join(shown, ", "), results
}

func (n *Nodes) answer(commands ...resp.Args) (replies []resp.Value) {
	for _, args := range commands {
		reply := n.Replies[show(args)]
		if reply == "" && n.Answer != nil {
			reply = n.Answer(args)
		}
		replies = append(replies, resp.Value(cmp.Or(reply, string(resp.OK))))
	}
	return replies
}

func show(commands ...resp.Args) string {
	var lines []string
	for _, args := range commands {
		var words []string
		for _, arg := range args {
			switch {
			case slotmap.Reserved(arg):
				words = append(words, "tmp")
			case bytes.HasPrefix(arg, []byte("#!lua")):
				words = append(words, "script")
			default:
				words = append(words, string(arg))
			}
		}
		lines = append(lines, strings.Join(words, " "))
	}
	return strings.Join(lines, "; ")
}

func showClaims(claims []hold.Claim) string {
	modes := map[hold.Mode]string{hold.Get: "get", hold.Put: "put", hold.Read: "read", hold.Commit: "commit", hold.Exclusive: "exclusive"}
	var shown []string
	for _, claim := range claims {
		names := map[hold.Scope]string{hold.OneKey: string(claim.Key), hold.WholeSlot: "slot", hold.Keyspace: "all"}
		shown = append(shown, names[claim.Scope]+":"+modes[claim.Mode])
	}
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(shown))), " ")
}
