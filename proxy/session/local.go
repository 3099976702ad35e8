package session

import (
	"context"
	"errors"
	"strings"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
)

var okReply = redcon.AppendOK(nil)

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
	// database is the one that the client has last asked for. Only 0 exists.
	database int64
}

// local runs a command about the connection itself, and reports what interpret does.
func (s *Session) local(table *planner.Table, command *planner.Command, frame resp.Request) bool {
	switch command.Name {
	case "ping", "echo", "select":
		s.replyWith(answer(&s.client, command, frame.Args))
	case "quit":
		s.replyWith(okReply)
		s.closing = true
	case "client|reply":
		s.setReplyMode(frame.Args[2])
	case "client|caching":
		s.setCaching(frame.Args[2])
	case "multi":
		return s.multi()
	case "exec":
		s.exec(table, command, frame)
	case "discard":
		if s.tx == nil {
			s.replyError(errors.New("DISCARD without MULTI"))
		} else {
			s.discard(okReply)
		}
	case "watch":
		if s.tx != nil {
			s.replyError(errors.New("WATCH inside MULTI is not allowed"))
		} else {
			s.hand(s.newCall(table, command, frame))
		}
	case "reset":
		s.endTransaction()
		s.modes = modes{}
		s.hand(s.newCall(table, command, frame))
	default:
		s.hand(s.newCall(table, command, frame))
	}
	return true
}

// endCommand ends what held for one command only.
func (s *Session) endCommand(command *planner.Command) {
	s.host.commands.Received(classOf(command))
	if s.client.LastCommand.Load() != command {
		s.client.LastCommand.Store(command)
	}
	if s.skipReply && (command == nil || command.Name != "client|reply") {
		s.skipReply = false
	}
	if s.caching && s.tx == nil && (command == nil || !strings.HasPrefix(command.Name, "client|")) {
		s.caching = false
	}
}

// Handlers gives, by name, the handlers of the commands that a session answers itself, for when they are part of a
// transaction.
func Handlers() map[string]client.Handler {
	handler := func(_ context.Context, call *client.Call) ([]byte, error) {
		return answer(call.Client, call.Command, call.Args), nil
	}
	return map[string]client.Handler{"ping": handler, "echo": handler, "select": handler}
}

func answer(c *client.Client, command *planner.Command, args [][]byte) []byte {
	switch {
	case command.Name == "select":
		return selectDatabase(args[1])
	case len(args) > 2:
		return redcon.AppendError(nil, "ERR wrong number of arguments for 'ping' command")
	case command.Name == "ping" && c.Subscriptions > 0 && c.Login.Proto == resp.RESP2:
		return resp.AppendCommand(nil, append(resp.Command("pong", args[1:]), nil)[:2])
	case len(args) == 2:
		return redcon.AppendBulk(nil, args[1])
	default:
		return pongReply
	}
}

var pongReply = redcon.AppendString(nil, "PONG")

func (s *Session) setReplyMode(mode []byte) {
	s.skipReply = false
	switch {
	case planner.Is(mode, "on"):
		s.repliesOff, s.silent = false, false
		s.replyWith(okReply)
	case planner.Is(mode, "off"):
		s.repliesOff = true
	case planner.Is(mode, "skip"):
		s.skipReply = true
	default:
		s.replyError(client.ErrSyntax)
	}
}
