// Package connection answers CLIENT's subcommands about the proxy's own clients. Only the ACL check reaches a node.
package connection

import (
	"context"
	"fmt"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/fanout"
	"github.com/bitspan/bitspan/proxy/nodes"
)

type connections struct {
	cluster *nodes.Cluster
	clients *client.Registry
}

// Handlers gives the package's handlers, by command.
func Handlers(c *nodes.Cluster, clients *client.Registry) map[string]client.Handler {
	all := connections{c, clients}
	return fanout.Guard(c, map[string]client.Handler{
		"client|id": id, "client|getname": getName, "client|setname": setName, "client|setinfo": setInfo,
		"client|info": info, "client|list": all.list, "client|kill": all.kill, "client|unblock": all.unblock,
	})
}

func id(_ context.Context, call *client.Call) ([]byte, error) {
	return redcon.AppendInt(nil, call.Client.ID), nil
}

func getName(_ context.Context, call *client.Call) ([]byte, error) {
	if name := call.Client.Details().Name; name != "" {
		return redcon.AppendBulkString(nil, name), nil
	}
	return call.Client.Login.Proto.AppendNull(nil), nil
}

func setName(_ context.Context, call *client.Call) ([]byte, error) {
	name := call.Args[2]
	if err := client.CheckName(name); err != nil {
		return nil, err
	}
	call.Client.Update(func(d *client.Details) { d.Name = string(name) })
	return redcon.AppendOK(nil), nil
}

func setInfo(_ context.Context, call *client.Call) ([]byte, error) {
	attribute, value := call.Args[2], call.Args[3]
	isName := planner.Is(attribute, "lib-name")
	if !isName && !planner.Is(attribute, "lib-ver") {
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
	return redcon.AppendOK(nil), nil
}

func (all connections) unblock(_ context.Context, call *client.Call) ([]byte, error) {
	cause := client.ErrTimedOut
	switch {
	case len(call.Args) > 4:
		return nil, resp.Error(fmt.Sprintf("ERR unknown subcommand or wrong number of arguments for '%s'. Try CLIENT HELP.", call.Args[1]))
	case len(call.Args) == 3, planner.Is(call.Args[3], "timeout"):
	case planner.Is(call.Args[3], "error"):
		cause = resp.Error("UNBLOCKED client unblocked via CLIENT UNBLOCK")
	default:
		return nil, resp.Error("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR")
	}
	id, ok := resp.ParseInt(call.Args[2])
	if !ok {
		return nil, client.ErrNotInteger
	}
	if target := all.clients.Get(id); target != nil && target.Unblock(cause) {
		return redcon.AppendInt(nil, 1), nil
	}
	return redcon.AppendInt(nil, 0), nil
}
