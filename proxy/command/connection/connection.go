// Package connection greets clients, logs them in, and answers CLIENT's subcommands. It keeps no users: Redis checks
// every login.
package connection

import (
	"fmt"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
)

type connections struct {
	clients *client.Registry
}

// Handlers gives the package's handlers, by command.
func Handlers(clients *client.Registry) map[string]engine.Handler {
	all := connections{clients}
	return map[string]engine.Handler{
		"client|id": id, "client|getname": getName, "client|setname": setName, "client|setinfo": setInfo,
		"client|info": info, "client|list": all.list, "client|kill": all.kill, "client|unblock": all.unblock,
	}
}

func id(_ *engine.Run, call *client.Call) ([]byte, error) {
	return resp.AppendInt(nil, call.Client.ID), nil
}

func getName(_ *engine.Run, call *client.Call) ([]byte, error) {
	if name := call.Client.Details().Name; name != "" {
		return resp.AppendBulkString(nil, name), nil
	}
	return call.Login.Proto.AppendNull(nil), nil
}

func setName(_ *engine.Run, call *client.Call) ([]byte, error) {
	name := call.Args[2]
	if err := client.CheckName(name); err != nil {
		return nil, err
	}
	call.Client.Update(func(d *client.Details) { d.Name = string(name) })
	return resp.OK, nil
}

func setInfo(_ *engine.Run, call *client.Call) ([]byte, error) {
	attribute, value := call.Args[2], call.Args[3]
	isName := resp.Is(attribute, "lib-name")
	if !isName && !resp.Is(attribute, "lib-ver") {
		return nil, resp.Error(fmt.Sprintf("ERR Unrecognized option '%.128s'", attribute))
	}
	if err := client.CheckLabel(string(attribute), value); err != nil {
		return nil, err
	}
	call.Client.Update(func(d *client.Details) {
		if isName {
			d.LibName = string(value)
		} else {
			d.LibVersion = string(value)
		}
	})
	return resp.OK, nil
}

func (all connections) unblock(_ *engine.Run, call *client.Call) ([]byte, error) {
	cause := client.ErrTimedOut
	switch {
	case len(call.Args) > 4:
		return nil, resp.Error(fmt.Sprintf("ERR unknown subcommand or wrong number of arguments for '%s'. Try CLIENT HELP.", call.Args[1]))
	case len(call.Args) == 3, resp.Is(call.Args[3], "timeout"):
	case resp.Is(call.Args[3], "error"):
		cause = resp.Error("UNBLOCKED client unblocked via CLIENT UNBLOCK")
	default:
		return nil, resp.Error("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
	}
	id, ok := resp.ParseInt(call.Args[2])
	if !ok {
		return nil, client.ErrNotInteger
	}
	if target := all.clients.Get(id); target != nil && target.Unblock(cause) {
		return resp.AppendInt(nil, 1), nil
	}
	return resp.AppendInt(nil, 0), nil
}
