package nodes

import (
	"context"
	"errors"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/slotmap"
)

// BounceKind is a way in which a node turns a command down without running it.
type BounceKind uint8

// The kinds of bounce.
const (
	NoBounce BounceKind = iota
	Moved               // the slot has another owner
	Ask                 // this once, ask the node that is importing the slot
	Later               // nobody can serve it just now
)

// Bounce is an error reply that is meant for the proxy, and never for its client.
type Bounce struct {
	Kind BounceKind
	Slot int
	Addr string
}

// laterReplies are how the replies that mean "later" begin, with what to tell a client if later never comes. Those
// words avoid the codes, because some clients look for them anywhere in an error.
var laterReplies = []struct{ prefix, meaning string }{
	{"TRYAGAIN Multiple keys request during rehashing", "its keys are on two nodes while the slot migrates"},
	{"CLUSTERDOWN Hash slot not served", ErrNoOwner.Error()},
	{"CLUSTERDOWN The cluster is down", "the cluster is down"},
	{"LOADING Redis is loading", "the node is loading its data"},
	{"LOADING Valkey is loading", "the node is loading its data"},
	{"MASTERDOWN Link with ", "the node has lost its primary"},
	{"UNBLOCKED force unblock from blocking operation", "the node is no longer a primary"},
}

// ParseBounce reads an error reply from the node at the address from.
func ParseBounce(reply resp.Error, from string) Bounce {
	text := strings.TrimPrefix(string(reply), "EXECABORT Transaction discarded because of: ")
	for _, later := range laterReplies {
		if strings.HasPrefix(text, later.prefix) {
			return Bounce{Kind: Later}
		}
	}
	var bounce Bounce
	switch resp.Error(text).Code() {
	case "MOVED":
		bounce.Kind = Moved
	case "ASK":
		bounce.Kind = Ask
	default:
		return Bounce{}
	}
	words := strings.Split(text, " ")
	if len(words) != 3 {
		return Bounce{}
	}
	slot, err := strconv.Atoi(words[1])
	colon := strings.LastIndexByte(words[2], ':')
	if err != nil || slot < 0 || slot >= slotmap.Slots || colon < 0 {
		return Bounce{}
	}
	host, port := strings.Trim(words[2][:colon], "[]"), words[2][colon+1:]
	if host == "?" || port == "0" {
		return Bounce{Kind: Later} // only discovery can find that node
	}
	if host == "" {
		host, _, _ = net.SplitHostPort(from)
	}
	bounce.Slot, bounce.Addr = slot, net.JoinHostPort(host, port)
	return bounce
}

func (b Bounce) meaning(reply resp.Error) string {
	for _, later := range laterReplies {
		if strings.Contains(string(reply), later.prefix) {
			return later.meaning
		}
	}
	if b.Kind == NoBounce {
		return string(reply)
	}
	return "the nodes do not agree on who owns it"
}

// Target is where to send a command.
type Target struct {
	Addr string
	// Asking says to send ASKING first. It covers one command, or one MULTI.
	Asking bool
}

// Follow learns what a bounce teaches, and says where to try next; an empty address means the slot's owner.
//
// A script can make up any reply. A redirect of one therefore changes no map, and leads only to a known node: the
// caller's password goes wherever it points.
func (c *Cluster) Follow(bounce Bounce, script bool) Target {
	metrics.Redirects.WithLabelValues([...]string{Moved: "moved", Ask: "ask", Later: "tryagain"}[bounce.Kind]).Inc()
	switch {
	case bounce.Kind == Later || script && !c.known(bounce.Addr):
		c.Suspect()
		return Target{}
	case bounce.Kind == Ask:
		return Target{Addr: bounce.Addr, Asking: true}
	case script:
		c.Suspect()
		return Target{Addr: bounce.Addr}
	default:
		c.Moved(bounce.Slot, bounce.Addr)
		return Target{}
	}
}

func (c *Cluster) known(addr string) bool {
	for _, shard := range c.Map().Shards() {
		if shard.Primary.Addr == addr {
			return true
		}
		for _, replica := range shard.Replicas {
			if replica.Addr == addr {
				return true
			}
		}
	}
	return false
}

// EagerHops is how many redirects of one command are followed without a pause. More than that is a loop between
// nodes that have yet to agree.
const EagerHops = 3

// OnSlot calls try with the slot's owner, and again wherever and whenever it has to, up to the timeout. It tries again
// if try returns a [LinkError] or a [resp.Error] that is a bounce, and returns any other result as it is.
func (c *Cluster) OnSlot(ctx context.Context, slot int, try func(Target) error) error {
	return c.onSlot(ctx, slot, false, try)
}

func (c *Cluster) onSlot(ctx context.Context, slot int, script bool, try func(Target) error) error {
	var next Target
	deadline := time.Now().Add(c.config.Timeout)
	for hops := 1; ; hops++ {
		target, err := next, ErrNoOwner
		if m := c.Map(); target.Addr == "" && m.Owner(slot) >= 0 {
			target.Addr = m.Shards()[m.Owner(slot)].Primary.Addr
		}
		if target.Addr != "" {
			err = try(target)
		}
		if err == nil {
			return nil
		}

		var bounce Bounce
		if reply, ok := errors.AsType[resp.Error](err); ok {
			bounce = ParseBounce(reply, target.Addr)
		}
		_, broken := errors.AsType[*LinkError](err)
		switch {
		case bounce.Kind != NoBounce:
			next = c.Follow(bounce, script)
		case !broken && target.Addr != "":
			return err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		default:
			c.Suspect()
			next = Target{}
		}
		if time.Now().After(deadline) {
			return Unserved(slot, err)
		}
		if redirect := bounce.Kind == Moved || bounce.Kind == Ask; !redirect || hops > EagerHops {
			if err := Pause(ctx); err != nil {
				return err
			}
		}
	}
}

// Pause waits for RetryPause, or fails with the reason why ctx ended.
func Pause(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(RetryPause):
		return nil
	}
}
