package session

import (
	"errors"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
)

// modes is how the client has asked for its next commands to be treated.
type modes struct {
	// refused is why the client could not be logged in without AUTH. It holds for the commands that have arrived.
	refused error

	repliesOff, skipReply bool
	// silent says that the command being interpreted gets no reply.
	silent bool
	// caching says that CLIENT CACHING has reversed the default for the next command or transaction.
	caching bool
	rights  rights
	// script is what has just been found out about the script of the command that is offered again.
	script *scriptRead
	// refusedSelect says why the client is not in the database that it has asked for. It is empty if it is.
	refusedSelect string
}

// local runs a command about the connection itself, and reports false if it has to be offered again.
func (s *Session) local(table *planner.Table, command *planner.Command, frame *resp.Request) bool {
	switch command.Verb {
	case planner.VerbPing, planner.VerbEcho:
		s.replyWith(answer(&s.client, command, frame.Args))
	case planner.VerbSelect:
		if n, refusal := client.ParseDatabase(frame.Args[1], s.host.Nodes.Limits().Databases); refusal == nil && n == s.client.Login.DB {
			s.replyWith(resp.OK)
		} else {
			s.hand(s.newCall(table, command, frame), nil)
		}
	case planner.VerbQuit:
		s.replyWith(resp.OK)
		s.closing = true
	case planner.VerbReply:
		s.setReplyMode(frame.Args[2])
	case planner.VerbCaching:
		s.setCaching(frame.Args[2])
	case planner.VerbMulti:
		return s.multi()
	case planner.VerbExec:
		s.exec(table, command, frame)
	case planner.VerbDiscard:
		if s.tx == nil {
			s.replyError(errors.New("DISCARD without MULTI"))
		} else {
			s.discard(resp.OK)
		}
	case planner.VerbWatch:
		if s.tx != nil {
			s.replyError(errors.New("WATCH inside MULTI is not allowed"))
		} else {
			s.hand(s.newCall(table, command, frame), nil)
		}
	case planner.VerbReset:
		s.endTransaction()
		s.modes = modes{}
		s.hand(s.newCall(table, command, frame), nil)
	default:
		s.hand(s.newCall(table, command, frame), nil)
	}
	return true
}

// endCommand ends what held for one command only.
func (s *Session) endCommand(command *planner.Command) {
	s.host.commands.Received(classOf(command))
	if s.client.LastCommand.Load() != command {
		s.client.LastCommand.Store(command)
	}
	if s.skipReply && (command == nil || command.Verb != planner.VerbReply) {
		s.skipReply = false
	}
	if s.caching && s.tx == nil && (command == nil || !strings.HasPrefix(command.Name, "client|")) {
		s.caching = false
	}
}

// Handlers gives, by name, the handlers of the commands that a session answers itself, for when they are part of a
// transaction.
func Handlers() map[string]engine.Handler {
	handler := func(_ *engine.Run, call *client.Call) ([]byte, error) {
		return answer(call.Client, call.Command, call.Args), nil
	}
	return map[string]engine.Handler{"ping": handler, "echo": handler, "select": selectDatabase}
}

func answer(c *client.Client, command *planner.Command, args resp.Args) []byte {
	switch {
	case len(args) > 2:
		return resp.AppendError(nil, resp.Error("ERR wrong number of arguments for 'ping' command"))
	case command.Verb == planner.VerbPing && c.Subscriptions > 0 && c.Login.Proto == resp.RESP2:
		return resp.AppendCommand(nil, append(resp.Command("pong", args[1:]), nil)[:2])
	case len(args) == 2:
		return resp.AppendBulk(nil, args[1])
	default:
		return pongReply
	}
}

var pongReply = resp.AppendString(nil, "PONG")

func (s *Session) setReplyMode(mode []byte) {
	s.skipReply = false
	switch {
	case resp.Is(mode, "on"):
		s.repliesOff, s.silent = false, false
		s.replyWith(resp.OK)
	case resp.Is(mode, "off"):
		s.repliesOff = true
	case resp.Is(mode, "skip"):
		s.skipReply = true
	default:
		s.replyError(client.ErrSyntax)
	}
}
