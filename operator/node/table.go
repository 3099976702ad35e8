package node

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/operator/step"
)

// The fields of a line of CLUSTER NODES or nodes.conf.
const (
	fieldID = iota
	fieldAddress
	fieldFlags
	fieldPrimary
	_ // ping sent
	_ // pong received
	fieldEpoch
	_ // link state
	fieldSlots
)

// ParseTable reads CLUSTER NODES or nodes.conf. It returns the ID of the node whose view that is.
func ParseTable(text string) (string, *step.Node, error) {
	id, n := "", &step.Node{Peers: map[string]step.Peer{}}
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) == 0 || fields[0] == "vars" {
			continue
		}
		peer, open, err := parseLine(fields)
		if err != nil {
			return "", nil, fmt.Errorf("read the line %q of the node table: %w", strings.TrimSpace(line), err)
		}
		switch flags := strings.Split(fields[fieldFlags], ","); {
		case slices.Contains(flags, "myself"):
			id, n.PrimaryID, n.Slots, n.Epoch = fields[fieldID], peer.PrimaryID, peer.Slots, peer.Epoch
			if n.PrimaryID == "" { // a Valkey replica mirrors its primary's marks
				n.Migrating, n.Importing = open["->-"], open["-<-"]
			}
		case slices.Contains(flags, "handshake"):
			n.Meeting = append(n.Meeting, peer.IP)
		default:
			peer.Failing = slices.Contains(flags, "fail") || slices.Contains(flags, "fail?")
			n.Peers[fields[fieldID]] = peer
		}
	}
	return id, n, nil
}

// parseLine also returns the line's open slots, by the arrow that marks them.
func parseLine(fields []string) (peer step.Peer, open map[string][]step.OpenSlot, err error) {
	if len(fields) < fieldSlots {
		return peer, nil, fmt.Errorf("it has only %d fields", len(fields))
	}
	peer.IP, _ = splitAddress(fields[fieldAddress])
	peer.PrimaryID = strings.TrimPrefix(fields[fieldPrimary], "-")
	if peer.Epoch, err = strconv.ParseInt(fields[fieldEpoch], 10, 64); err != nil {
		return peer, nil, err
	}
	var ranges []string
	open = map[string][]step.OpenSlot{}
	for _, field := range fields[fieldSlots:] {
		if !strings.HasPrefix(field, "[") {
			ranges = append(ranges, field)
			continue
		}
		for _, arrow := range []string{"->-", "-<-"} {
			if number, id, found := strings.Cut(strings.Trim(field, "[]"), arrow); found {
				slot, err := strconv.Atoi(number)
				if err != nil {
					return peer, nil, err
				}
				open[arrow] = append(open[arrow], step.OpenSlot{Slot: slot, Peer: id})
			}
		}
	}
	peer.Slots, err = step.ParseSlots(strings.Join(ranges, ","))
	return peer, open, err
}

// splitAddress cuts "ip:port@bus,more" after the IP, which has no brackets even if it is IPv6.
func splitAddress(address string) (ip, rest string) {
	hostPort, _, _ := strings.Cut(address, "@")
	end := max(0, strings.LastIndexByte(hostPort, ':'))
	return address[:end], address[end:]
}

// Readdress returns a nodes.conf with new IPs, by node ID. An empty IP marks the node's address as unknown.
func Readdress(table string, ips map[string]string) string {
	var out strings.Builder
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) >= fieldSlots {
			if ip, listed := ips[fields[fieldID]]; listed {
				line = readdressLine(fields, ip)
			}
		}
		out.WriteString(line)
	}
	return out.String()
}

func readdressLine(fields []string, ip string) string {
	_, ports := splitAddress(fields[fieldAddress])
	if strings.HasPrefix(ports, ":0@0") {
		ip = "" // the server has dropped the ports too, and learns all three again from the node itself
	}
	flags := slices.DeleteFunc(strings.Split(fields[fieldFlags], ","), func(flag string) bool { return flag == "noaddr" })
	if ip == "" {
		flags = append(flags, "noaddr")
	}
	fields[fieldAddress], fields[fieldFlags] = ip+ports, strings.Join(flags, ",")
	return strings.Join(fields, " ") + "\n"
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
