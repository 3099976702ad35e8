package connection

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
)

// describe is a client's line in CLIENT LIST. The proxy has no figures for Redis's buffers; clients expect those
// fields, and get 0.
func describe(c *client.Client) string {
	d, queued := c.Details(), c.Queued.Load()
	var flags string
	for _, flag := range []struct {
		letter string
		set    bool
	}{
		{"O", d.Monitor}, {"P", d.Subscribed()}, {"x", queued >= 0}, {"b", c.Blocked()},
		{"t", d.Tracking != client.TrackingOff}, {"B", d.Tracking == client.TrackBroadcast},
	} {
		if flag.set {
			flags += flag.letter
		}
	}
	command, redirect := "NULL", int64(-1)
	if last := c.LastCommand.Load(); last != nil {
		command = last.Name
	}
	if d.Tracking != client.TrackingOff {
		redirect = d.Redirect
	}
	idle := max(time.Now().Unix()-max(c.LastActive.Load(), c.Created.Unix()), 0)
	return fmt.Sprintf("id=%d addr=%s laddr=%s fd=0 name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d "+
		"qbuf=0 qbuf-free=0 argv-mem=0 multi-mem=0 obl=0 oll=0 omem=0 tot-mem=0 events=r "+
		"cmd=%s user=%s redir=%d resp=%d lib-name=%s lib-ver=%s\n",
		c.ID, c.Addr, c.LocalAddr, d.Name, age(c), idle, cmp.Or(flags, "N"), d.DB, d.Channels, d.Patterns, d.ShardChannels, queued,
		command, d.User, redirect, d.Proto, d.LibName, d.LibVersion)
}

func age(c *client.Client) int64 { return int64(time.Since(c.Created).Seconds()) }

func info(_ *engine.Run, call *client.Call) ([]byte, error) {
	return call.Login.Proto.AppendVerbatim(nil, describe(call.Client)), nil
}

// ErrNoSuchClient is the reply to a CLIENT KILL of an address that no client has.
const ErrNoSuchClient = resp.Error("ERR No such client")

type filter func(*client.Client) bool

func (all connections) matching(filters ...filter) []*client.Client {
	return slices.DeleteFunc(all.clients.All(), func(c *client.Client) bool {
		return slices.ContainsFunc(filters, func(passes filter) bool { return !passes(c) })
	})
}

func ofType(name []byte) (filter, error) {
	switch kind := strings.ToLower(string(name)); kind {
	case "normal", "pubsub":
		return func(c *client.Client) bool { return c.Details().Subscribed() == (kind == "pubsub") }, nil
	case "master", "primary", "replica", "slave":
		return func(*client.Client) bool { return false }, nil
	}
	return nil, resp.Error(fmt.Sprintf("ERR Unknown client type '%.128s'", name))
}

func (all connections) list(run *engine.Run, call *client.Call) ([]byte, error) {
	var listed []*client.Client
	switch options := call.Args[2:]; {
	case len(options) == 0:
		listed = all.clients.All()
	case len(options) == 2 && resp.Is(options[0], "type"):
		passes, err := ofType(options[1])
		if err != nil {
			return nil, err
		}
		listed = all.matching(passes)
	case len(options) > 1 && resp.Is(options[0], "id"):
		for _, arg := range options[1:] {
			id, ok := resp.ParseInt(arg)
			if !ok {
				return nil, resp.Error("ERR Invalid client ID")
			}
			if c := all.clients.Get(id); c != nil {
				listed = append(listed, c)
			}
		}
	default:
		return nil, client.ErrSyntax
	}
	var text strings.Builder
	for _, c := range listed {
		line := describe(c)
		if err := run.Memory.Grow(2 * len(line)); err != nil {
			return nil, err
		}
		text.WriteString(line)
	}
	return call.Login.Proto.AppendVerbatim(nil, text.String()), nil
}

func (all connections) kill(run *engine.Run, call *client.Call) ([]byte, error) {
	options, byAddress := call.Args[2:], len(call.Args) == 3
	if byAddress {
		options = resp.Command("ADDR", options[0], "SKIPME", "no")
	}
	var filters []filter
	skipMe := true
	for pair := range slices.Chunk(options, 2) {
		switch {
		case len(pair) < 2:
			return nil, client.ErrSyntax
		case !resp.Is(pair[0], "skipme"):
			passes, err := killFilter(run, strings.ToLower(string(pair[0])), pair[1])
			if err != nil {
				return nil, err
			}
			filters = append(filters, passes)
		case resp.Is(pair[1], "yes"), resp.Is(pair[1], "no"):
			skipMe = resp.Is(pair[1], "yes")
		default:
			return nil, client.ErrSyntax
		}
	}

	doomed := all.matching(append(filters, func(c *client.Client) bool { return c != call.Client || !skipMe })...)
	for _, c := range doomed {
		call.Close(c)
	}
	switch {
	case !byAddress:
		return resp.AppendInt(nil, int64(len(doomed))), nil
	case len(doomed) == 0:
		return nil, ErrNoSuchClient
	}
	return resp.OK, nil
}

func killFilter(run *engine.Run, option string, value []byte) (filter, error) {
	text := string(value)
	number, isNumber := resp.ParseInt(value)
	switch option {
	case "addr":
		return func(c *client.Client) bool { return c.Addr == text }, nil
	case "laddr":
		return func(c *client.Client) bool { return c.LocalAddr == text }, nil
	case "type":
		return ofType(value)
	case "id":
		if !isNumber || number < 1 {
			return nil, resp.Error("ERR client-id should be greater than 0")
		}
		return func(c *client.Client) bool { return c.ID == number }, nil
	case "maxage":
		if !isNumber {
			return nil, resp.Error("ERR maxage is not an integer or out of range")
		}
		if number < 1 {
			return nil, resp.Error("ERR maxage should be greater than 0")
		}
		return func(c *client.Client) bool { return age(c) >= number }, nil
	case "user":
		user, err := run.Do(acl.GetUser(text, resp.RESP2))
		if user.IsNull() {
			return nil, resp.Error(fmt.Sprintf("ERR No such user '%.128s'", value))
		}
		return func(c *client.Client) bool { return c.Details().User == text }, err
	}
	return nil, client.ErrSyntax
}
