package discovery

import (
	"cmp"
	"errors"
	"net"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/slotmap"
)

const (
	bulkSetting      = "proto-max-bulk-len"
	requestSetting   = "client-query-buffer-limit"
	clientsSetting   = "maxclients"
	databasesSetting = "cluster-databases"
	evictionSetting  = "maxmemory-policy"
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

var errCircle = errors.New("it takes some nodes to be replicas of each other")

// replicatesInCircle reports whether, by a reply to CLUSTER NODES, following the nodes' primaries can go on for ever. A
// node can believe that for a moment after a failover, and CLUSTER SHARDS would then hang it for good.
func replicatesInCircle(nodes string) bool {
	lines, _ := slotmap.ParseNodes(nodes) // parseView reports an error
	primaries := map[string]string{}
	for _, line := range lines {
		primaries[line.ID] = line.PrimaryID
	}
	for id := range primaries {
		for steps := 0; id != ""; id, steps = primaries[id], steps+1 {
			if steps > len(lines) {
				return true
			}
		}
	}
	return false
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
	lines, err := slotmap.ParseNodes(nodes)
	if err != nil {
		return nil, err
	}
	for _, line := range lines {
		if !line.Has("handshake") {
			v.addPeer(line, details)
		}
	}
	if v.self == nil {
		return nil, slotmap.ErrNoSelf
	}
	if v.assigned == 0 {
		return nil, ErrNoSlots
	}
	return v, nil
}

func (v *view) addPeer(line slotmap.NodeLine, details map[string]map[string]any) {
	p := &peer{primaryID: line.PrimaryID, epoch: line.Epoch, failed: line.Has("fail") || line.Has("noaddr")}
	p.Node = slotmap.Node{ID: line.ID, Zone: text(details[line.ID][zoneSetting]), Failing: p.failed || line.Has("fail?")}
	if !line.Has("noaddr") {
		p.Addr = v.address(line, endpointOf(line, details))
	}
	v.peers[line.ID] = p
	if line.Has("myself") {
		v.self = p
	}
	for _, r := range line.Ranges {
		for slot := r.First; slot <= r.Last; slot++ {
			v.owners[slot] = p
			v.assigned++
		}
	}
}

// endpointOf gives the host that redirects name for a node. SHARDS can lack a node
// for good, as it does after an upgrade from Redis 7.0; that one is named as the others are.
func endpointOf(line slotmap.NodeLine, details map[string]map[string]any) string {
	if detail, listed := details[line.ID]; listed {
		return text(detail["endpoint"])
	}
	for _, other := range details {
		switch endpoint := text(other["endpoint"]); endpoint {
		case text(other["ip"]):
		case "":
			return ""
		default:
			return cmp.Or(line.Hostname, noHostname)
		}
	}
	return noHostname
}

// address gives a node's address as a redirect would.
func (v *view) address(line slotmap.NodeLine, endpoint string) string {
	if line.Port == "0" {
		if line.Has("myself") {
			return v.addr
		}
		return ""
	}
	if endpoint == noHostname {
		endpoint = line.IP
	}
	askedHost, _, _ := net.SplitHostPort(v.addr)
	return net.JoinHostPort(cmp.Or(endpoint, askedHost), line.Port)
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
	v.limits.EvictsAny = strings.HasPrefix(text(settings[evictionSetting]), "allkeys")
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
