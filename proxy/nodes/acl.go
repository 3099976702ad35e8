package nodes

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
)

// Authenticate has Redis check a login: the arguments of an AUTH, or none for a client that sent no AUTH. A refusal is
// a [resp.Error]. The answer is never cached, since an open link is no proof that its password still holds.
func (c *Cluster) Authenticate(ctx context.Context, credentials [][]byte) (Identity, error) {
	var identity Identity
	// AUTH must come first in its batch: Redis drops the error of a failed one while it has other replies to write.
	reset := resp.Command("RESET")
	probe := [][][]byte{resp.Command("AUTH", credentials)}
	switch len(credentials) {
	case 0:
		probe = [][][]byte{reset, resp.Command("HELLO")} // RESET logs the link out, unless the default user needs no password
	case 1:
		identity = Identity{User: "default", Password: string(credentials[0])}
	default:
		identity = Identity{User: string(credentials[0]), Password: string(credentials[1])}
	}
	// The last RESET leaves no user's rights on an idle link.
	replies, err := c.Any(ctx, Login{Identity: Identity{kind: guest}}, append(probe, reset)...)
	if err != nil {
		return Identity{}, err
	}
	return identity, replies[len(probe)-1].Err()
}

// Judge has Redis decide whether a caller may run a command whose keys are in several slots, which no node will run.
// It must not be given any other command. A refusal is a [resp.Error].
func (c *Cluster) Judge(ctx context.Context, caller Login, args [][]byte) error {
	replies, err := c.Any(ctx, caller, args)
	if err != nil {
		return err
	}
	return Verdict(replies[0])
}

// Verdict reads a node's reply to a command over several slots. Redis checks the ACL before the slots, so any
// complaint about slots means that the command is allowed.
func Verdict(reply resp.Value) error {
	if reply.Err() == nil {
		return resp.Error("ERR a node ran this command although its keys are in several slots; is it in a Redis Cluster?")
	}
	refusal := resp.Error(reply.Bytes())
	if refusal.Code() == "CROSSSLOT" || ParseBounce(refusal, "").Kind != NoBounce {
		return nil
	}
	return refusal
}

// Permitted has Redis decide whether a caller may run some commands, without running them. A refusal is the NOPERM
// error that the first forbidden one would get.
func (c *Cluster) Permitted(ctx context.Context, caller Identity, commands ...[][]byte) error {
	if len(commands) == 0 {
		return nil
	}
	questions := make([][][]byte, len(commands))
	for i, args := range commands {
		questions[i] = DryRun(caller, args)
	}
	answers, err := c.Any(ctx, Own(resp.RESP2), questions...)
	for _, answer := range answers {
		if refusal := DryRunVerdict(answer); refusal != nil {
			return refusal
		}
	}
	return err
}

// DryRun is the question that Permitted asks, as the proxy's own user.
func DryRun(caller Identity, args [][]byte) [][]byte {
	return resp.Command("ACL", "DRYRUN", caller.Name(), withoutSecrets(args))
}

// DryRunVerdict reads the reply to DryRun.
func DryRunVerdict(reply resp.Value) error {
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

// User is what ACL GETUSER says of a user, as of now. It is null if there is no such user.
func (c *Cluster) User(ctx context.Context, name string) (resp.Value, error) {
	replies, err := c.Any(ctx, Own(resp.RESP2), resp.Command("ACL", "GETUSER", name))
	if err != nil {
		return nil, err
	}
	return replies[0], replies[0].Err()
}

// Unrestricted reports whether a user may run every command on every key and channel, as of now.
func (c *Cluster) Unrestricted(ctx context.Context, caller Identity) (bool, error) {
	user, err := c.User(ctx, caller.Name())
	return user.Field("commands").Text() == "+@all" && user.Field("keys").Text() == "~*" && user.Field("channels").Text() == "&*" &&
		MayUseDatabase(user), err
}

// MayUseDatabase reports whether a user, or one of its selectors, has database 0. Only Valkey has rules for that.
func MayUseDatabase(selector resp.Value) bool {
	rule := selector.Field("databases")
	return rule == nil || rule.Text() == "alldbs" || slices.Contains(strings.Split(strings.TrimPrefix(rule.Text(), "db="), ","), "0")
}
