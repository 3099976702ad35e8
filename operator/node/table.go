package node

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/operator/step"
	"github.com/bitspan/bitspan/slotmap"
)

// ParseTable reads CLUSTER NODES or nodes.conf. It returns the ID of the node whose view that is.
func ParseTable(text string) (string, *step.Node, error) {
	lines, err := slotmap.ParseNodes(text)
	if err != nil {
		return "", nil, err
	}
	id, n := "", &step.Node{Peers: map[string]step.Peer{}}
	for _, line := range lines {
		peer := step.Peer{IP: line.IP, PrimaryID: line.PrimaryID, Epoch: line.Epoch, Slots: step.Slots(line.Ranges).Plus(nil)}
		switch {
		case line.Has("myself"):
			id, n.PrimaryID, n.Slots, n.Epoch = line.ID, peer.PrimaryID, peer.Slots, peer.Epoch
			if n.PrimaryID == "" { // a Valkey replica mirrors its primary's marks
				n.Migrating, n.Importing = openSlots(line.Migrating), openSlots(line.Importing)
			}
		case line.Has("handshake"):
			n.Meeting = append(n.Meeting, peer.IP)
		default:
			peer.Failing = line.Has("fail") || line.Has("fail?")
			n.Peers[line.ID] = peer
		}
	}
	return id, n, nil
}

func openSlots(peers map[int]string) (open []step.OpenSlot) {
	for _, slot := range slices.Sorted(maps.Keys(peers)) {
		open = append(open, step.OpenSlot{Slot: slot, Peer: peers[slot]})
	}
	return open
}

// Readdress returns a nodes.conf with new IPs, by node ID. An empty IP marks the node's address as unknown.
func Readdress(table string, ips map[string]string) string {
	var out strings.Builder
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) >= slotmap.FieldSlots {
			if ip, listed := ips[fields[slotmap.FieldID]]; listed {
				line = readdressLine(fields, ip)
			}
		}
		out.WriteString(line)
	}
	return out.String()
}

func readdressLine(fields []string, ip string) string {
	_, ports := slotmap.CutIP(fields[slotmap.FieldAddress])
	if strings.HasPrefix(ports, ":0@0") {
		ip = "" // the server has dropped the ports too, and learns all three again from the node itself
	}
	flags := slices.DeleteFunc(strings.Split(fields[slotmap.FieldFlags], ","), func(flag string) bool { return flag == "noaddr" })
	if ip == "" {
		flags = append(flags, "noaddr")
	}
	fields[slotmap.FieldAddress], fields[slotmap.FieldFlags] = ip+ports, strings.Join(flags, ",")
	return strings.Join(fields, " ") + "\n"
}

// AsPrimary returns a nodes.conf in which the node with this ID follows no other.
func AsPrimary(table, id string) string {
	replica := regexp.MustCompile(`(?m)^(` + regexp.QuoteMeta(id) + ` \S+ \S*)slave(\S*) \S+`)
	return replica.ReplaceAllString(table, "${1}master$2 -")
}

// RebuildTable returns a nodes.conf for the node with this ID, from what a running node knows. The server learns
// what it leaves out from its peers.
func RebuildTable(id string, witness *step.Pod, port, busPort int) string {
	view := maps.Clone(witness.Node.Peers)
	view[witness.ID] = step.Peer{IP: witness.IP, PrimaryID: witness.Node.PrimaryID, Slots: witness.Node.Slots, Epoch: witness.Node.Epoch}
	var out strings.Builder
	var epoch int64
	for _, other := range slices.Sorted(maps.Keys(view)) {
		peer, flags := view[other], "master"
		if peer.PrimaryID != "" {
			flags = "slave"
		}
		if other == id {
			flags = "myself," + flags
		} else if peer.IP == "" {
			flags += ",noaddr"
		}
		line := fmt.Sprintf("%s %s:%d@%d %s %s 0 0 %d connected %s",
			other, peer.IP, port, busPort, flags, cmp.Or(peer.PrimaryID, "-"), peer.Epoch, strings.ReplaceAll(peer.Slots.String(), ",", " "))
		out.WriteString(strings.TrimSpace(line) + "\n")
		epoch = max(epoch, peer.Epoch)
	}
	fmt.Fprintf(&out, "vars currentEpoch %d lastVoteEpoch %d\n", epoch, epoch)
	return out.String()
}
