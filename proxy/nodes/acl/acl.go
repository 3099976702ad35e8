// Package acl asks Redis what a user may do. It keeps no users and no rules: the nodes are the only authority.
package acl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// ErrRestricted says that a user may not run every command on every key and channel.
var ErrRestricted = errors.New("the user's rights are restricted")

// Authenticate has Redis check a login: the arguments of an AUTH, or none for a client that sent no AUTH. A refusal is
// a [resp.Error]. The answer is never cached, since an open link is no proof that its password still holds.
func Authenticate(do func(nodes.Request) (resp.Value, error), credentials resp.Args) (link.Identity, error) {
	var identity link.Identity
	// AUTH must come first in its batch: Redis drops the error of a failed one while it has other replies to write.
	reset := resp.Command("RESET")
	probe := []resp.Args{resp.Command("AUTH", credentials)}
	switch len(credentials) {
	case 0:
		probe = []resp.Args{reset, resp.Command("HELLO")} // RESET logs the link out, unless the default user needs no password
	case 1:
		identity = link.Identity{User: "default", Password: string(credentials[0])}
	default:
		identity = link.Identity{User: string(credentials[0]), Password: string(credentials[1])}
	}
	// The last RESET leaves no user's rights on an idle link.
	reply, err := do(nodes.Request{Target: nodes.To(nodes.AnyNode), Login: link.Guest(), Alone: true, Pipeline: append(probe, reset)})
	if err != nil {
		return link.Identity{}, err
	}
	return identity, reply.Elems()[len(probe)-1].Err()
}

// GetUser is the request for what ACL GETUSER says of a user. The reply is null if there is no such user.
func GetUser(name string, proto resp.Proto) nodes.Request {
	return nodes.Request{Target: nodes.To(nodes.AnyNode), Login: link.Own(proto), Args: resp.Command("ACL", "GETUSER", name)}
}

// unrestricted reads the reply to GetUser.
func unrestricted(user resp.Value) bool {
	everything := 0
	for fields := user.Elems(); len(fields) >= 2; fields = fields[2:] {
		switch value := string(fields[1].Bytes()); string(fields[0].Bytes()) {
		case "commands", "keys", "channels":
			if value == "+@all" || value == "~*" || value == "&*" {
				everything++
			}
		case "databases": // only Valkey has rules for them
			if value != "alldbs" {
				return false
			}
		}
	}
	return everything == 3
}

// Check is [Checker.Check] for a goroutine that is no event loop.
func Check(ctx context.Context, cluster *nodes.Cluster, caller link.Identity, commands ...resp.Args) error {
	if len(commands) == 0 {
		return nil
	}
	return verdict(cluster.Send(ctx, dryRuns(link.Login{Identity: caller, Proto: resp.RESP2}, commands))[0])
}

// dryRuns asks in the caller's database, for which Valkey has rules.
func dryRuns(caller link.Login, commands []resp.Args) nodes.Request {
	request := nodes.Request{Target: nodes.To(nodes.AnyNode), Login: caller.Own(), Pipeline: make([]resp.Args, len(commands))}
	for i, args := range commands {
		request.Pipeline[i] = DryRun(caller.Identity, args)
	}
	return request
}

// verdict reads the result of dryRuns.
func verdict(result nodes.Result) error {
	for _, answer := range result.Reply.Elems() {
		if refusal := dryRunVerdict(answer); refusal != nil {
			return refusal
		}
	}
	return result.Err
}

// DryRun is the question that a Checker asks, as the proxy's own user.
func DryRun(caller link.Identity, args resp.Args) resp.Args {
	return resp.Command("ACL", "DRYRUN", caller.Name(), withoutSecrets(args))
}

// dryRunVerdict reads the reply to DryRun.
func dryRunVerdict(reply resp.Value) error {
	switch text := reply.Text(); {
	case reply.Kind() == resp.Simple:
		return nil
	case reply.Err() != nil:
		return fmt.Errorf("cannot check the command against the ACL: %s", text)
	case strings.HasSuffix(text, "' key"):
		return resp.Error("NOPERM No permissions to access a key")
	case strings.HasSuffix(text, "' channel"):
		return resp.Error("NOPERM No permissions to access a channel")
	default:
		return resp.Error("NOPERM " + text)
	}
}

// MayUseDatabase reports whether a user, or one of its selectors, has database 0. Only Valkey has rules for that.
func MayUseDatabase(selector resp.Value) bool {
	rule := selector.Field("databases")
	return rule == nil || rule.Text() == "alldbs" || slices.Contains(strings.Split(strings.TrimPrefix(rule.Text(), "db="), ","), "0")
}
