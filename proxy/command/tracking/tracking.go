// Package tracking is client-side caching: CLIENT TRACKING, and the invalidations that it promises. It holds no values.
package tracking

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/invalidation"
	"github.com/bitspan/bitspan/proxy/nodes/peers"
)

// These bound what one client can make the proxy keep for BCAST.
const (
	maxPrefixes     = 1024
	maxPrefixLength = 1024
)

type tracking struct {
	cluster *nodes.Cluster
	hub     *invalidation.Hub
	clients *client.Registry
	notices notices
	// cleaned has the clients whose OnReset already turns tracking off, so that each CLIENT TRACKING ON does not add a clean-up.
	cleaned    sync.Map
	broadcasts broadcasts
}

// Handlers gives the package's handlers, by command.
func Handlers(c *nodes.Cluster, hub *invalidation.Hub, clients *client.Registry, network *peers.Network) map[string]engine.Handler {
	t := &tracking{cluster: c, hub: hub, clients: clients, broadcasts: broadcasts{cluster: c}, notices: newNotices(network, clients)}
	return map[string]engine.Handler{
		"client|tracking": engine.OnGoroutine(t.set), "client|trackinginfo": t.info, "client|getredir": getRedirect,
	}
}

type options struct {
	broadcast, optIn, optOut bool
	redirect                 int64
	remote                   *outbox
	prefixes                 []string
}

func (o options) mode() client.TrackingMode {
	switch {
	case o.broadcast:
		return client.TrackBroadcast
	case o.optIn:
		return client.TrackOptIn
	case o.optOut:
		return client.TrackOptOut
	}
	return client.TrackAll
}

func (t *tracking) parse(ctx context.Context, args resp.Args) (o options, err error) {
	for i := 0; i < len(args); i++ {
		switch word, more := strings.ToLower(string(args[i])), i+1 < len(args); {
		case word == "bcast":
			o.broadcast = true
		case word == "optin":
			o.optIn = true
		case word == "optout":
			o.optOut = true
		case word == "noloop":
			return o, resp.Error("ERR bitspan does not run CLIENT TRACKING with NOLOOP: the nodes cannot tell a client's own writes from others'")
		case word == "prefix" && more:
			i++
			o.prefixes = append(o.prefixes, string(args[i]))
		case word == "redirect" && more:
			i++
			if o.redirect != 0 {
				return o, resp.Error("ERR A client can only redirect to a single other client")
			}
			var ok bool
			o.redirect, ok = resp.ParseInt(args[i])
			if !ok {
				return o, client.ErrNotInteger
			}
			if o.remote, err = t.locate(ctx, o.redirect); err != nil {
				return o, err
			}
		default:
			return o, client.ErrSyntax
		}
	}
	return o, nil
}

// check applies Redis's rules for turning tracking on, given the mode and the prefixes that the client has.
func (o options) check(mode client.TrackingMode, prefixes []string) error {
	const switchFirst = " before disabling tracking for this client, and then re-enabling it with a different mode."
	switch {
	case !o.broadcast && len(o.prefixes) > 0:
		return resp.Error("ERR PREFIX option requires BCAST mode to be enabled")
	case mode != client.TrackingOff && o.broadcast != (mode == client.TrackBroadcast):
		return resp.Error("ERR You can't switch BCAST mode on/off" + switchFirst)
	case o.broadcast && (o.optIn || o.optOut):
		return resp.Error("ERR OPTIN and OPTOUT are not compatible with BCAST")
	case o.optIn && o.optOut:
		return resp.Error("ERR You can't specify both OPTIN mode and OPTOUT mode")
	case o.optIn && mode == client.TrackOptOut, o.optOut && mode == client.TrackOptIn:
		return resp.Error("ERR You can't switch OPTIN/OPTOUT mode" + switchFirst)
	case len(prefixes)+len(o.prefixes) > maxPrefixes,
		slices.ContainsFunc(o.prefixes, func(prefix string) bool { return len(prefix) > maxPrefixLength }):
		return fmt.Errorf("a client can have at most %d prefixes of %d bytes each", maxPrefixes, maxPrefixLength)
	}
	for i, prefix := range o.prefixes {
		overlaps := func(other string) bool { return strings.HasPrefix(prefix, other) || strings.HasPrefix(other, prefix) }
		const refusal = "ERR Prefix '%s' overlaps with %s prefix '%s'. Prefixes for a single client must not overlap."
		if n := slices.IndexFunc(prefixes, overlaps); n >= 0 {
			return resp.Error(fmt.Sprintf(refusal, prefix, "an existing", prefixes[n]))
		}
		if n := slices.IndexFunc(o.prefixes[i+1:], overlaps); n >= 0 {
			return resp.Error(fmt.Sprintf(refusal, prefix, "another provided", o.prefixes[i+1+n]))
		}
	}
	return nil
}

func (t *tracking) set(ctx context.Context, call *client.Call) ([]byte, error) {
	o, err := t.parse(ctx, call.Args[3:])
	switch {
	case err != nil:
	case resp.Is(call.Args[2], "on"):
		err = t.turnOn(ctx, call.Client, o)
	case resp.Is(call.Args[2], "off"):
		t.turnOff(call.Client)
	default:
		err = client.ErrSyntax
	}
	return resp.OK, err
}

func (t *tracking) turnOn(ctx context.Context, c *client.Client, o options) error {
	own, on := c.Tracking.Tracker.(*tracker)
	if !on {
		own = &tracker{hub: t.hub, client: c, clients: t.clients}
		own.Watch = t.hub.Watch(own)
	}
	if err := o.check(c.Tracking.Mode, own.broadcast.followed()); err != nil {
		return err
	}
	if o.broadcast {
		if err := t.follow(ctx, own, o.prefixes); err != nil {
			return err
		}
	}
	own.remote.Store(o.remote)
	c.Tracking = client.Tracking{Mode: o.mode(), Tracker: own}
	c.Update(func(d *client.Details) { d.Tracking, d.Redirect = o.mode(), o.redirect })
	if _, known := t.cleaned.LoadOrStore(c, nil); !known {
		c.OnReset(func() {
			t.turnOff(c)
			t.cleaned.Delete(c)
		})
	}
	return nil
}

// follow starts BCAST mode, or adds prefixes to it.
func (t *tracking) follow(ctx context.Context, own *tracker, prefixes []string) error {
	b := own.broadcast
	if b == nil {
		patterns, err := readableBy(ctx, t.cluster, own.client.Details().User)
		if err != nil {
			return err
		}
		b = &broadcast{to: own}
		b.readable.Store(patterns)
	}
	if len(prefixes) == 0 && !slices.Contains(b.prefixes, "") {
		prefixes = []string{""}
	}
	if err := t.hub.Follow(b, prefixes); err != nil {
		return err
	}
	own.broadcast, b.prefixes = b, append(b.prefixes, prefixes...)
	t.broadcasts.add(ctx, b)
	return nil
}

func (t *tracking) turnOff(c *client.Client) {
	if own, on := c.Tracking.Tracker.(*tracker); on {
		own.Close()
		if b := own.broadcast; b != nil {
			t.broadcasts.remove(b)
			t.hub.Unfollow(b, b.prefixes)
		}
	}
	c.Tracking = client.Tracking{}
	c.Update(func(d *client.Details) { d.Tracking, d.Redirect = client.TrackingOff, 0 })
}

func redirectOf(c *client.Client) int64 {
	if c.Tracking.Mode == client.TrackingOff {
		return -1
	}
	return c.Details().Redirect
}

func getRedirect(_ *engine.Run, call *client.Call) ([]byte, error) {
	return resp.AppendInt(nil, redirectOf(call.Client)), nil
}

func (t *tracking) info(_ *engine.Run, call *client.Call) ([]byte, error) {
	c, redirect := call.Client, redirectOf(call.Client)
	flags := map[client.TrackingMode]resp.Members{
		client.TrackingOff: {"off"}, client.TrackAll: {"on"}, client.TrackOptIn: {"on", "optin"},
		client.TrackOptOut: {"on", "optout"}, client.TrackBroadcast: {"on", "bcast"},
	}[c.Tracking.Mode]
	var prefixes []string
	if own, on := c.Tracking.Tracker.(*tracker); on {
		prefixes = slices.Sorted(slices.Values(own.broadcast.followed()))
		if redirect > 0 && t.clients.Get(redirect) == nil && own.remote.Load().isBroken() {
			flags = append(flags, "broken_redirect")
		}
	}
	return call.Login.Proto.Encode(resp.Pairs{"flags", flags, "redirect", redirect, "prefixes", prefixes}), nil
}
