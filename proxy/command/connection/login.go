package connection

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const errHelloNoAuth = resp.Error("NOAUTH HELLO must be called with the client already authenticated, otherwise the " +
	"HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP protocol version at the same time")

// Handlers gives the handlers of AUTH, HELLO and RESET.
func (catalog *Catalog) Handlers() map[string]engine.Handler {
	return map[string]engine.Handler{"auth": auth, "hello": catalog.hello, "reset": reset}
}

// Admit logs in a client that has sent no AUTH, if the default user needs no password.
func (catalog *Catalog) Admit(run *engine.Run, c *client.Client) error {
	if catalog.Table() == nil {
		if err := run.Work(catalog.await); err != nil {
			return err
		}
		run.Renew()
	}
	err := logIn(run, c, nil)
	if refusal, ok := errors.AsType[resp.Error](err); ok && refusal.Code() == "NOAUTH" {
		return client.ErrNoAuth
	}
	return err
}

// logIn leaves the client as it was if Redis says no.
func logIn(run *engine.Run, c *client.Client, credentials [][]byte) error {
	identity, err := acl.Authenticate(run.Do, credentials)
	if err != nil {
		// If no node has answered, the commands pipelined behind the AUTH would run as the previous user.
		c.Quit = credentials != nil && nodes.NotRun(err)
		return err
	}
	c.Login.Identity, c.LoggedIn = identity, true
	c.Update(func(details *client.Details) { details.User = identity.Name() })
	return nil
}

func auth(run *engine.Run, call *client.Call) ([]byte, error) {
	if len(call.Args) > 3 {
		return nil, client.ErrSyntax
	}
	return resp.OK, logIn(run, call.Client, call.Args[1:])
}

// helloOptions is the arguments of a HELLO.
type helloOptions struct {
	proto       resp.Proto
	credentials [][]byte
	name        [][]byte // none or one
}

func parseHello(args resp.Args, proto resp.Proto) (helloOptions, error) {
	o := helloOptions{proto: proto}
	if len(args) == 0 {
		return o, nil
	}
	switch version, valid := resp.ParseInt(args[0]); {
	case !valid:
		return o, resp.Error("ERR Protocol version is not an integer or out of range")
	case version != 2 && version != 3:
		return o, resp.Error("NOPROTO unsupported protocol version")
	default:
		o.proto = resp.Proto(version)
	}
	for options := args[1:]; len(options) > 0; {
		switch {
		case resp.Is(options[0], "auth") && len(options) >= 3:
			o.credentials, options = options[1:3], options[3:]
		case resp.Is(options[0], "setname") && len(options) >= 2:
			if err := client.CheckName(options[1]); err != nil {
				return o, err
			}
			o.name, options = options[1:2], options[2:]
		default:
			return o, resp.Error(fmt.Sprintf("ERR Syntax error in HELLO option '%s'", options[0]))
		}
	}
	return o, nil
}

func (catalog *Catalog) hello(run *engine.Run, call *client.Call) ([]byte, error) {
	c := call.Client
	o, err := parseHello(call.Args[1:], c.Login.Proto)
	switch {
	case err != nil:
	case o.credentials != nil:
		err = logIn(run, c, o.credentials)
	case !c.LoggedIn:
		if err = catalog.Admit(run, c); errors.Is(err, client.ErrNoAuth) {
			err = errHelloNoAuth
		}
	}
	if err != nil {
		return nil, err
	}
	c.Login.Proto = o.proto
	c.Update(func(details *client.Details) {
		details.Proto = o.proto
		if o.name != nil {
			details.Name = string(o.name[0])
		}
	})

	// A client that saw a cluster would go round the proxy.
	fields := catalog.current.Load().hello[o.proto].Elems()
	if i := slices.IndexFunc(fields, func(field resp.Value) bool { return field.Text() == "availability_zone" }); i >= 0 {
		fields = slices.Delete(fields, i, i+2) // Valkey's, and true of one node only
	}
	reply := o.proto.AppendMap(nil, len(fields)/2)
	for i := 0; i+1 < len(fields); i += 2 {
		reply = append(reply, fields[i]...)
		switch fields[i].Text() {
		case "id":
			reply = resp.AppendInt(reply, c.ID)
		case "mode":
			reply = resp.AppendBulkString(reply, "standalone")
		case "role":
			reply = resp.AppendBulkString(reply, "master")
		default:
			reply = append(reply, fields[i+1]...)
		}
	}
	return reply, nil
}

// reset leaves the client as a new one, whose next command is checked as the default user's.
func reset(run *engine.Run, call *client.Call) ([]byte, error) {
	c := call.Client
	c.Unwatch()
	if c.Dirty() {
		if err := run.Work(func(context.Context) error { c.Reset(); return nil }); err != nil {
			return nil, err
		}
	}
	c.Login, c.LoggedIn = link.Login{Proto: resp.RESP2}, false
	c.Update(func(details *client.Details) {
		details.Name, details.User, details.Proto, details.DB = "", c.Login.Identity.Name(), c.Login.Proto, 0
	})
	return resp.AppendString(nil, "RESET"), nil
}
