package observe

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/command/connection"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/peers"
)

// clientCommand is a subcommand of CLIENT that the ACL has allowed. Each proxy runs it on its own clients.
type clientCommand struct {
	Name string
	Args resp.Args
}

type clients struct {
	// local has the handlers that know only this proxy's clients.
	local map[string]engine.Handler
	topic *peers.Topic[clientCommand, []byte]
}

func extendClients(handlers map[string]engine.Handler, config Config) {
	c := &clients{local: map[string]engine.Handler{}}
	for name, handler := range map[string]engine.Handler{"client|list": c.list, "client|kill": c.count, "client|unblock": c.count} {
		c.local[name], handlers[name] = handlers[name], handler
	}
	c.topic = peers.NewTopic(config.Network, "clients", func(_ context.Context, command clientCommand) (reply []byte, err error) {
		err = config.RunPlan(func(run *engine.Run) (_ []byte, err error) {
			reply, err = c.local[command.Name](run, &client.Call{Login: link.Own(resp.RESP2), Args: command.Args})
			return nil, err
		})
		if errors.Is(err, connection.ErrNoSuchClient) {
			return resp.AppendError(nil, err), nil
		}
		return reply, err
	})
}

// askOthers gives the other proxies' replies, always in the same order.
func (c *clients) askOthers(run *engine.Run, call *client.Call) (replies []resp.Value, err error) {
	if c.topic.Alone() {
		return nil, nil
	}
	err = run.Work(func(ctx context.Context) error {
		answers, err := c.topic.AskOthers(ctx, clientCommand{call.Command.Name, call.Args})
		for _, proxy := range slices.Sorted(maps.Keys(answers)) {
			replies = append(replies, answers[proxy])
		}
		return err
	})
	return replies, err
}

func (c *clients) list(run *engine.Run, call *client.Call) ([]byte, error) {
	reply, err := c.local[call.Command.Name](run, call)
	if err != nil {
		return nil, err
	}
	lists := []string{resp.Value(reply).Text()}
	if len(call.Args) > 3 && resp.Is(call.Args[2], "id") && strings.Count(lists[0], "\n") == len(call.Args)-3 {
		return reply, nil
	}
	others, err := c.askOthers(run, call)
	if err != nil {
		return nil, fmt.Errorf("cannot list all clients: %v", err)
	}
	for _, other := range others {
		if err := run.Memory.Grow(3 * len(other)); err != nil {
			return nil, err
		}
		lists = append(lists, other.Text())
	}
	return call.Login.Proto.AppendVerbatim(nil, strings.Join(lists, "")), nil
}

// count runs KILL or UNBLOCK, which reply with the number of clients. A KILL with only an address replies OK.
func (c *clients) count(run *engine.Run, call *client.Call) ([]byte, error) {
	reply, err := c.local[call.Command.Name](run, call)
	if err != nil && !errors.Is(err, connection.ErrNoSuchClient) {
		return nil, err
	}
	own := resp.Value(reply)
	if err == nil && (own.Kind() == resp.Simple || own.Int() > 0 && namesOneClient(call.Args)) {
		return reply, nil
	}
	others, failure := c.askOthers(run, call)
	if failure != nil {
		return nil, onlySome(failure)
	}
	if err != nil {
		if slices.ContainsFunc(others, func(other resp.Value) bool { return other.Err() == nil }) {
			return resp.OK, nil
		}
		return nil, err
	}
	sum := own.Int()
	for _, other := range others {
		sum += other.Int()
	}
	return resp.AppendInt(nil, sum), nil
}

func namesOneClient(args resp.Args) bool {
	_, isID := resp.ParseInt(args[2])
	return isID || resp.Is(args[2], "id") && len(args) == 4
}
