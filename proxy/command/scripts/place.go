package scripts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/lua"
	"github.com/bitspan/bitspan/proxy/engine/lua/reading"
	"github.com/bitspan/bitspan/proxy/engine/script"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// strayedFor is how long a script runs in the proxy after a node has refused it a key. A migration causes that too, so
	// it stays there only if it is seen to leave its slot.
	strayedFor = time.Minute
	// logEvery spaces the lines about slow scripts, since some programs make a new script for each call.
	logEvery = 50 * time.Millisecond
	// tagAdvice tells a user how to make a script run on its node.
	tagAdvice = "a script whose keys all have one {tag}, and that calls nothing like KEYS, SCAN or FLUSHDB, runs on its node and much faster"
)

// place is where a call runs, and why.
type place struct {
	// label is the metric's reason for running in the proxy. It is empty on a node.
	label, reason string
}

func (c *Code) place(args resp.Args, route planner.Route, now time.Time) place {
	tagged := len(route.Keys) > 0 && !slices.ContainsFunc(route.Keys, func(key []byte) bool { return !slotmap.HasTag(key) })
	switch {
	case route.CrossSlot():
		return place{"keys_span_slots", "its keys are in several slots"}
	case c.failure != nil && c.source != nil && tagged:
		return place{reason: "its keys have one {tag}"}
	case c.failure != nil:
		return place{"other", "the proxy cannot read it"}
	case c.flags&lua.NoCluster != 0:
		return place{"other", "it has the flag no-cluster"}
	}
	switch verdict := c.reading.Verdict(args[min(3+len(route.Keys), len(args)):]); {
	case verdict.Scope == reading.Keyspace:
		return place{"keyspace", verdict.Reason}
	case verdict.Scope == reading.NamedKeys && !tagged, verdict.Scope == reading.CaughtKeys:
		return place{"undeclared_keys", verdict.Reason}
	case verdict.Scope == reading.NamedKeys && c.strayedUntil.Load() > now.UnixNano():
		return place{"undeclared_keys", "an earlier call has left the slot of its {tag}"}
	case verdict.Scope == reading.NamedKeys:
		return place{reason: "its keys have one {tag}"}
	case len(route.Keys) == 0 && c.publishes:
		return place{"other", "it has no key, and its messages belong on the node of their subscribers"}
	default:
		return place{reason: verdict.Reason}
	}
}

// StaysOnNode reports whether a node can run a call as it is.
func (c *Code) StaysOnNode(args resp.Args, route planner.Route, now time.Time) bool {
	return c.place(args, route, now).label == ""
}

// Failed is told of the error that a script has got on its node.
func (s *Store) Failed(command *planner.Command, args func() resp.Args, reply resp.Error, now time.Time) {
	if !strings.Contains(string(reply), "non local key") && !strings.Contains(string(reply), "hash to the same slot") {
		return
	}
	var code *Code
	if name := args()[1]; command.Takes == planner.TakesFunction {
		code = s.functions.find(name, now)
	} else if entry := s.cachedFor(command.Takes, name); entry != nil {
		code = entry.code.Load()
	}
	if code != nil {
		code.strayedUntil.Store(max(code.strayedUntil.Load(), now.Add(strayedFor).UnixNano()))
	}
}

// Explain sets the kind of a script's route, and says why it is so.
func (s *Store) Explain(run *engine.Run, call *client.Call) (string, error) {
	code, err := s.Read(run, call.Command.Takes, call.Args[1])
	if err != nil {
		return "", err
	}
	at := code.place(call.Args, call.Route, run.Now())
	if at.label == "" {
		return "the script runs on its node: " + at.reason, nil
	}
	call.Route.Kind = planner.Planned
	return "the script runs in the proxy: " + at.reason + "; " + tagAdvice, nil
}

// Revive is [script.Runner.Revive].
func (s *Store) Revive(call *client.Call, stored resp.Args) txn.Plan {
	return s.runner.Revive(call, stored)
}

// Plan gives the plan of a script that runs in the proxy.
func (s *Store) Plan(run *engine.Run, call *client.Call, earlier []*client.Call) (txn.Plan, error) {
	code, err := s.codeAfter(run, call, earlier)
	switch {
	case err != nil:
		return txn.Plan{}, err
	case code.failure != nil:
		return refuse(run, call, code)
	case code.compressed.Load() == nil:
		if err := run.Work(func(ctx context.Context) error { return s.prepare(ctx, call, code) }); err != nil {
			return txn.Plan{}, err
		}
	}
	if !run.Explaining() {
		s.report(code, code.place(call.Args, call.Route, run.Now()), run.Now())
	}
	plan, err := s.runner.Plan(run, call, code.compiled.Load(), *code.compressed.Load(), func() { code.strayedUntil.Store(math.MaxInt64) })
	if call.Command.Takes == planner.TakesFunction && len(earlier) > 0 && !run.Explaining() {
		plan.Prepare = s.ifLoaded(call, code, plan.Prepare)
	}
	return plan, err
}

// ifLoaded runs a function only if the earlier calls of its transaction have left the code that codeAfter foresaw.
func (s *Store) ifLoaded(call *client.Call, code *Code, prepare func(*txn.Attempt) (txn.Effect, error)) func(*txn.Attempt) (txn.Effect, error) {
	return func(a *txn.Attempt) (txn.Effect, error) {
		switch loaded, err := s.current(a.Run, call); {
		case err != nil:
			return txn.Effect{}, err
		case loaded == noFunction:
			return txn.Fail(loaded.failure), nil
		case !bytes.Equal(loaded.source, code.source):
			return txn.Fail(errors.New("the function did not run, since this transaction has changed it in a way that bitspan " +
				"cannot foresee; send FUNCTION RESTORE before MULTI")), nil
		}
		return prepare(a)
	}
}

// prepare makes what a script needs to run in the proxy.
func (s *Store) prepare(ctx context.Context, call *client.Call, code *Code) error {
	if code.compiled.Load() == nil {
		compiled, err := s.compileCall(ctx, call, code.source)
		if err != nil {
			return err
		}
		code.compiled.Store(compiled)
	}
	code.compressed.Store(new(script.Compress(code.source)))
	return nil
}

// current is Read, but first asks a node whether the script is still there: another proxy may have flushed or replaced it.
func (s *Store) current(run *engine.Run, call *client.Call) (*Code, error) {
	takes, name := call.Command.Takes, call.Args[1]
	ask := func(words ...any) (resp.Value, error) {
		result := run.Send(nodes.Request{Target: nodes.To(nodes.AnyNode), Login: run.Own(), Args: resp.Command(words...)})[0]
		return result.Reply, result.Failure()
	}
	switch takes {
	case planner.TakesSHA:
		if entry := s.lookup(parseDigest(name)); entry == nil || !entry.partial.Load() {
			if reply, err := ask("SCRIPT", "EXISTS", name); err != nil || reply.Elems()[0].Int() == 0 {
				return noScript, err
			}
		}
	case planner.TakesFunction:
		if code := s.functions.find(name, run.Now()); code != nil {
			reply, err := ask("FUNCTION", "LIST", "WITHCODE", "LIBRARYNAME", code.library)
			same := func(library resp.Value) bool { return bytes.Equal(library.Field("library_code").Bytes(), code.source) }
			if err != nil || slices.ContainsFunc(reply.Elems(), same) {
				return code, err
			}
		}
	default:
	}
	return s.Read(run, takes, name)
}

// codeAfter gives what a call runs once the earlier calls of its transaction have loaded or removed theirs.
func (s *Store) codeAfter(run *engine.Run, call *client.Call, earlier []*client.Call) (*Code, error) {
	takes := call.Command.Takes
	for _, load := range earlier {
		if takes == planner.TakesSHA && load.Command.Takes == planner.TakesSource && digestOf(load.Args[2]) == parseDigest(call.Args[1]) {
			return s.Read(run, planner.TakesSource, load.Args[2])
		}
	}
	code, err := s.current(run, call)
	for _, change := range earlier {
		switch name, last := change.Command.Name, change.Args[len(change.Args)-1]; {
		case err != nil || takes != planner.TakesFunction:
		case name == "function|flush", name == "function|delete" && string(last) == code.library:
			code = noFunction
		case name == "function|load" && (code == noFunction || resp.Is(change.Args[2], "replace")):
			err = run.Work(func(ctx context.Context) error {
				if compiled, failure := s.compileCall(ctx, call, last); failure == nil {
					code = newCode(compiled.Name, last, compiled, nil)
					code.compiled.Store(compiled)
				}
				return nil
			})
		}
	}
	return code, err
}

// refuse gives the plan of a script that the proxy cannot run. If a node cannot either, the error has that node's words.
func refuse(run *engine.Run, call *client.Call, code *Code) (txn.Plan, error) {
	if code.source == nil {
		return txn.Refuse(code.failure), nil
	}
	if call.Command.Takes != planner.TakesFunction {
		reply, err := run.Do(nodes.Request{Target: nodes.To(nodes.AnyNode), Login: run.Own(), Args: resp.Command("SCRIPT", "LOAD", code.source)})
		if err != nil || reply.Err() != nil {
			return txn.Refuse(reply.Err()), err
		}
	}
	return txn.Refuse(fmt.Errorf("bitspan cannot read this script, and so cannot tell which keys it uses; give its keys one {tag} (%v)", code.failure)), nil
}

// report counts a call that takes the slow way, and logs the first of each script.
func (s *Store) report(code *Code, at place, now time.Time) {
	if at.label == "" {
		at = place{"other", "its transaction writes to several slots, and its user is restricted"}
	}
	metrics.ScriptsInProxy.WithLabelValues(at.label).Inc()
	if last := s.loggedAt.Load(); !code.logged.Load() && now.UnixNano()-last >= int64(logEvery) && s.loggedAt.CompareAndSwap(last, now.UnixNano()) {
		code.logged.Store(true)
		s.logger.Info("a script runs in the proxy", "script", code.name, "because", at.reason, "advice", tagAdvice)
	}
}
