package session

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// interpret acts on one command, whose bytes are valid only during the call. It reports false if the command has to be
// offered again, once the task that it has begun is over.
func (s *Session) interpret(frame *resp.Request) bool {
	s.silent = s.repliesOff || s.skipReply
	table := s.host.Table()
	if table == nil {
		return s.turnAway(nil, frame.Args)
	}
	command, refusal := table.Lookup(frame.Args)
	switch {
	case command == nil && (resp.Is(frame.Args[0], "post") || resp.Is(frame.Args[0], "host:")):
		// A web page can make a browser send HTTP here, and the lines of its body would run as commands.
		s.host.Logger.Warn("closing a client that speaks HTTP", "addr", s.client.Addr)
		s.closing = true
	case refusal != "":
		s.refuse(command, resp.Error(refusal))
	case !s.client.LoggedIn && !command.NoAuth:
		return s.turnAway(command, frame.Args)
	case s.client.Subscriptions > 0 && s.client.Login.Proto == resp.RESP2 && !command.ForSubscribers:
		s.refuse(command, resp.Error(fmt.Sprintf("ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / "+
			"PING / QUIT / RESET are allowed in this context", command.Name)))
	default:
		s.runsNow = s.tx == nil || endsQueueing(command)
		if !s.route(table, command, frame) {
			return false
		}
		if s.runsNow && !s.host.activity.TryReceived(command) {
			s.host.activity.Received(&s.client, command, frame.Args, s.host.keys)
		}
	}
	s.endCommand(command)
	return true
}

// turnAway deals with a command from a client that is not logged in.
func (s *Session) turnAway(command *planner.Command, args resp.Args) bool {
	if s.refused == nil {
		s.logInGuest()
		return false
	}
	s.refuse(command, s.refused)
	if !errors.Is(s.refused, client.ErrNoAuth) && governsLaterCommands(args) {
		s.closing = true // one Redis would have taken it, and the client may have sent them already
	}
	s.endCommand(command)
	return true
}

// governsLaterCommands reports whether the commands behind this one would do harm if they ran without it.
func governsLaterCommands(args resp.Args) bool {
	is := func(name string) bool { return resp.Is(args[0], name) }
	return is("multi") || is("watch") || is("select") || is("auth") ||
		is("hello") && slices.ContainsFunc(args, func(arg []byte) bool { return resp.Is(arg, "auth") })
}

func (s *Session) route(table *planner.Table, command *planner.Command, frame *resp.Request) bool {
	var script scriptRead
	if command.Script {
		command, frame, script = s.findScript(table, command, frame)
		if script == (scriptRead{}) {
			return false
		} else if script.err != nil {
			s.refuse(command, script.err)
			return true
		}
	}
	if command.Write && s.client.WroteUnder == nil {
		s.client.WroteUnder = s.host.Nodes.Map()
	}
	if len(frame.Args) > manyArgs && command.Class != planner.ClassOneSlot && !s.room(keyCost*len(frame.Args)) {
		s.refuse(command, errNoRoom) // before even the list of its keys is made
		return true
	}
	route := command.Route(frame.Args, s.host.keys)
	s.host.keys = route.Keys
	if command.Script && !script.code.StaysOnNode(frame.Args, route, s.host.loop.Now) {
		route.Kind = planner.Planned
	}
	rules := s.host.Router.Policy()
	if route.Kind == planner.Refused {
		s.refuse(command, resp.Error(route.Refusal))
		return true
	}
	if slices.ContainsFunc(route.Keys, slotmap.Reserved) {
		s.refuse(command, client.ErrReserved)
		return true
	}
	if err := s.checkDatabase(command, route, frame.Args); err != nil {
		s.refuse(command, err)
		return true
	}
	if rules.LimitsOffsets() && command.Write {
		limit := rules.Decide(s.client.Login.Identity.Name(), command.Name, route.Keys).MaxBitOffset
		if refusal := command.CheckBitOffset(frame.Args, limit); refusal != "" {
			metrics.Errors.WithLabelValues("bit_offset").Inc()
			s.refuse(command, resp.Error(refusal))
			return true
		}
	}

	switch {
	case s.tx != nil && command.NoMulti:
		s.refuse(command, resp.Error("ERR Command not allowed inside a transaction"))
	case s.tx != nil && command.Verb == planner.VerbLogin:
		// The commands after it would have to run under another login, in the same MULTI.
		s.refuse(command, fmt.Errorf("bitspan does not run %s inside a transaction; send it before MULTI", command.Title()))
	case s.tx != nil && !endsQueueing(command):
		s.queueCall(table, command, frame, route.Kind)
	case s.deaf && command.ReadOnly:
	case s.tracks(command) && s.rightsAreOld():
		s.checkRights()
		return false
	case route.Kind == planner.Forward:
		s.forward(command, route, frame, rules)
	case route.Kind == planner.Scatter:
		s.scatter(command, route, frame, rules)
	case route.Kind == planner.Local:
		return s.local(table, command, frame)
	case !s.room(len(frame.Wire) + argCost*len(frame.Args)):
		s.replyError(errNoRoom)
	default:
		call := s.newCall(table, command, frame)
		call.Route.Kind = route.Kind
		s.hand(call, nil)
	}
	return true
}

// forward is the fast path.
func (s *Session) forward(command *planner.Command, route planner.Route, frame *resp.Request, rules *policy.Policy) {
	r := s.enqueue(command)
	r.slot, r.Write, r.opaque = route.Slot, command.Write, command.Script && command.Write
	r.keep(frame.Wire)
	if command.Write {
		s.serveWaiters(r, s.host.Waiters.Awaited(command, frame.Args, route.Keys))
	}
	if len(route.Keys) > 1 || rules.UsesReplicas() {
		r.hashKeys(route.Keys)
		s.offerReplicas(command, route.Keys, rules, r)
	}
	if s.client.Tracking.Mode != client.TrackingOff {
		s.track(r, command, frame.Args, route.Keys)
	}
}

// refuse answers a command that will not run. As on Redis, that dooms the transaction that it was meant for.
func (s *Session) refuse(command *planner.Command, err error) {
	s.runsNow = false
	if command != nil {
		s.host.activity.Rejected(command)
	}
	if command != nil && command.Verb == planner.VerbExec {
		reason := bytes.TrimPrefix(resp.Value(resp.AppendError(nil, err)).Bytes(), []byte("ERR "))
		s.discard(resp.AppendError(nil, nodes.ExecAbort(resp.Error(reason))))
		return
	}
	if s.tx != nil {
		s.tx.doomed = true
	}
	s.replyError(err)
}

func (s *Session) replyError(err error) { s.enqueue(nil).fail(err) }

// replyWith answers the command that is being interpreted.
func (s *Session) replyWith(reply []byte) {
	r := s.enqueue(nil)
	r.setReply(reply)
	r.finish()
}
