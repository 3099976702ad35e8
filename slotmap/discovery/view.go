package discovery

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/slotmap"
)

const (
	bulkSetting      = "proto-max-bulk-len"
	requestSetting   = "client-query-buffer-limit"
	clientsSetting   = "maxclients"
	databasesSetting = "cluster-databases"
	zoneSetting      = "availability-zone"

	// noHostname is the endpoint of a node that announces no host name, where those are preferred.
	noHostname = "?"
)

// A view is what one node said about the cluster. It is first-hand only about
// that node itself; the rest is gossip, which may be old.
type view struct {
	addr    string // where the node was asked
	viaSeed bool   // addr may be a load balancer's
	asked   moment

	self     *peer
	peers    map[string]*peer // by ID, with self
	owners   [slotmap.Slots]*peer
	assigned int // how many slots have an owner
	limits   Limits
}

// A peer is one node in a view. Its Addr is empty if the viewer knows none.
type peer struct {
	slotmap.Node
	primaryID string // empty for a primary
	epoch     int64
	failed    bool // by the majority's verdict, not just the viewer's
}

// parseView reads the replies to CLUSTER NODES and, in RESP2, CLUSTER SHARDS.
func parseView(addr, nodes string, shards []any) (*view, error) {
	v := &view{addr: addr, peers: map[string]*peer{}, limits: defaultLimits}
	details := map[string]map[string]any{}
	for _, shard := range shards {
		members, _ := pairs(shard)["nodes"].([]any)
		for _, member := range members {
			fields := pairs(member)
			details[text(fields["id"])] = fields
		}
	}
	for line := range strings.Lines(nodes) {
		if err := v.addPeer(strings.Fields(line), details); err != nil {
			return nil, fmt.Errorf("CLUSTER NODES line %q: %w", line, err)
		}
	}
	if v.self == nil {
		return nil, errors.New("CLUSTER NODES does not list the node itself")
	}
	if v.assigned == 0 {
		return nil, ErrNoSlots
	}
	return v, nil
}

// addPeer reads: id ip:port@bus[,...] flags primary ping pong epoch link slots...
func (v *view) addPeer(fields []string, details map[string]map[string]any) error {
	const firstSlotField = 8
	if len(fields) < firstSlotField {
		return errors.New("too few fields")
	}
	id, flags := fields[0], strings.Split(fields[2], ",")
	has := func(flag string) bool { return slices.Contains(flags, flag) }
	if has("handshake") {
		return nil
	}
	epoch, err := strconv.ParseInt(fields[6], 10, 64)
	if err != nil {
		return err
	}
	p := &peer{primaryID: strings.TrimPrefix(fields[3], "-"), epoch: epoch, failed: has("fail") || has("noaddr")}
	p.Node = slotmap.Node{ID: id, Zone: text(details[id][zoneSetting]), Failing: p.failed || has("fail?")}
	if !has("noaddr") {
		p.Addr = v.address(fields[1], endpointOf(id, fields[1], details), has("myself"))
	}
	v.peers[id] = p
	if has("myself") {
		v.self = p
	}
	for _, run := range fields[firstSlotField:] {
		if err := v.assign(run, p); err != nil {
			return err
		}
	}
	return nil
}

// endpointOf gives the host that redirects name for a node. SHARDS can lack a node
// for good, as it does after an upgrade from Redis 7.0; that one is named as the others are.
func endpointOf(id, busAddr string, details map[string]map[string]any) string {
	if detail, listed := details[id]; listed {
		return text(detail["endpoint"])
	}
	_, hostname, _ := strings.Cut(busAddr, ",")
	hostname, _, _ = strings.Cut(hostname, ",")
	for _, other := range details {
		switch endpoint := text(other["endpoint"]); endpoint {
		case text(other["ip"]):
		case "":
			return ""
		default:
			return cmp.Or(hostname, noHostname)
		}
	}
	return noHostname
}

// address gives a node's address as a redirect would. The port in NODES already
// matches the asking connection's use of TLS.
func (v *view) address(busAddr, endpoint string, self bool) string {
	hostPort, _, _ := strings.Cut(busAddr, "@")
	colon := strings.LastIndexByte(hostPort, ':') // an IPv6 address has no brackets here
	ip, port := hostPort[:max(colon, 0)], hostPort[colon+1:]
	if port == "0" {
		if self {
			return v.addr
		}
		return ""
	}
	if endpoint == noHostname {
		endpoint = ip
	}
	askedHost, _, _ := net.SplitHostPort(v.addr)
	return net.JoinHostPort(cmp.Or(endpoint, askedHost), port)
}

func (v *view) assign(run string, owner *peer) error {
	if strings.HasPrefix(run, "[") { // an open migration, which changes no owner yet
		return nil
	}
	from, to, _ := strings.Cut(run, "-")
	first, errFirst := strconv.Atoi(from)
	last, errLast := strconv.Atoi(cmp.Or(to, from))
	if errFirst != nil || errLast != nil || last >= slotmap.Slots {
		return fmt.Errorf("bad slots %q", run)
	}
	for slot := first; slot <= last; slot++ {
		v.owners[slot] = owner
		v.assigned++
	}
	return nil
}

// configure reads the reply to CONFIG GET.
func (v *view) configure(reply []any) {
	settings := pairs(reply)
	for name, limit := range map[string]*int64{
		bulkSetting: &v.limits.Bulk, requestSetting: &v.limits.Request, clientsSetting: &v.limits.Clients, databasesSetting: &v.limits.Databases,
	} {
		if n, err := strconv.ParseInt(text(settings[name]), 10, 64); err == nil {
			*limit = n
		}
	}
	v.self.Zone = cmp.Or(text(settings[zoneSetting]), v.self.Zone)
}

// pairs reads a RESP2 map: an array of names and values.
func pairs(reply any) map[string]any {
	list, _ := reply.([]any)
	fields := make(map[string]any, len(list)/2)
	for i := 0; i+1 < len(list); i += 2 {
		fields[text(list[i])] = list[i+1]
	}
	return fields
}

func text(reply any) string {
	s, _ := reply.(string)
	return s
}
