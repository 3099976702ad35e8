package server

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// sumPatience is how long a plain INFO waits for every shard. Clients send it when they connect, and must be able to
// do that while a shard is down.
const sumPatience = 2 * time.Second

// unsummed are the sections for which one node's answer is enough.
var unsummed = []string{"server", "clients", "replication", "cluster", "modules"}

// section is one part of INFO. It keeps the order of its fields, and for each the values of all nodes.
type section struct {
	title  string
	names  []string
	values map[string][]string
}

func (s *section) add(name, value string) {
	if s.values[name] == nil {
		s.names = append(s.names, name)
	}
	s.values[name] = append(s.values[name], value)
}

// replace changes a field, if the nodes have it.
func (s *section) replace(name string, value any) {
	if s.values[name] != nil {
		s.values[name] = []string{fmt.Sprint(value)}
	}
}

// become replaces all fields. It takes names and values in turn.
func (s *section) become(fields ...any) {
	s.names, s.values = nil, map[string][]string{}
	for pair := range slices.Chunk(fields, 2) {
		s.add(fmt.Sprint(pair[0]), fmt.Sprint(pair[1]))
	}
}

func (s *server) info(run *engine.Run, call *client.Call) ([]byte, error) {
	texts, err := s.nodeInfos(run, call)
	if err != nil {
		return nil, err
	}
	var text strings.Builder
	for i, part := range readSections(texts) {
		if i > 0 {
			text.WriteString("\r\n")
		}
		s.present(part, call)
		fmt.Fprintf(&text, "# %s\r\n", part.title)
		for _, name := range part.names {
			values := part.values[name]
			if !slices.Contains(unsummed, strings.ToLower(part.title)) {
				values = []string{mergeField(name, part.values)}
			}
			for _, value := range values {
				fmt.Fprintf(&text, "%s:%s\r\n", name, value)
			}
		}
	}
	return call.Login.Proto.AppendVerbatim(nil, text.String()), nil
}

// nodeInfos gives the INFO of every primary, or of one if that is enough.
func (s *server) nodeInfos(run *engine.Run, call *client.Call) ([]string, error) {
	plain := len(call.Args) == 1
	if !plain && !slices.ContainsFunc(call.Args[1:], func(name []byte) bool {
		return !slices.Contains(unsummed, strings.ToLower(string(name)))
	}) {
		reply, err := s.askAny(run, resp.RESP2, call.Args)
		return []string{reply.Text()}, err
	}

	if plain {
		run.Patience = min(sumPatience, run.Timeout()/2)
	}
	answers, err := run.Broadcast(call.To(nodes.AllPrimaries))
	run.Patience = 0
	if err != nil && plain {
		// No sum is better than a partial one.
		reply, err := s.askAny(run, resp.RESP2, resp.Command("INFO", unsummed))
		return []string{reply.Text() + "\r\n# Persistence\r\nloading:0\r\n"}, err
	}
	if _, err := nodes.Agreed(answers, err); err != nil {
		return nil, err
	}
	texts := make([]string, len(answers))
	for i, answer := range answers {
		texts[i] = answer.Replies[0].Text()
	}
	return texts, nil
}

func readSections(texts []string) (sections []*section) {
	for node, text := range texts {
		var current *section
		for line := range strings.SplitSeq(text, "\r\n") {
			title, heading := strings.CutPrefix(line, "# ")
			if !heading {
				if name, value, ok := strings.Cut(line, ":"); ok && current != nil {
					current.add(name, value)
				}
				continue
			}
			switch known := slices.IndexFunc(sections, func(s *section) bool { return s.title == title }); {
			case node > 0 && slices.Contains(unsummed, strings.ToLower(title)):
				current = nil
			case known >= 0:
				current = sections[known]
			default:
				current = &section{title: title, values: map[string][]string{}}
				sections = append(sections, current)
			}
		}
	}
	// Valkey describes the cluster in a section of its own.
	return slices.DeleteFunc(sections, func(s *section) bool { return s.title == "Cluster Info" })
}

// fewestReplicas is what WAIT can reach. It comes from the map, so that a shard that is down delays no INFO.
func fewestReplicas(m *slotmap.Map) (fewest int) {
	for i, shard := range m.Shards() {
		if count := shard.LiveReplicas(); i == 0 || count < fewest {
			fewest = count
		}
	}
	return fewest
}

// present puts what is true of the proxy in the place of what is true only of a node.
func (s *server) present(part *section, call *client.Call) {
	switch part.title {
	case "Server":
		part.names = slices.DeleteFunc(part.names, func(name string) bool {
			return strings.HasPrefix(name, "listener") || name == "availability_zone"
		})
		_, port, _ := net.SplitHostPort(call.Client.LocalAddr)
		uptime := time.Since(s.started)
		for name, value := range map[string]any{
			"redis_mode": "standalone", "server_mode": "standalone", "process_id": os.Getpid(), "run_id": s.runID,
			"tcp_port": port, "executable": "bitspan", "config_file": "",
			"uptime_in_seconds": int(uptime.Seconds()), "uptime_in_days": int(uptime.Hours() / 24),
		} {
			part.replace(name, value)
		}
		part.add("bitspan_shards", fmt.Sprint(len(s.cluster.Map().Shards())))
	case "Clients":
		var blocked, tracking, subscribed int
		clients := s.clients.All()
		for _, c := range clients {
			details := c.Details()
			if c.Blocked() {
				blocked++
			}
			if details.Tracking != client.TrackingOff {
				tracking++
			}
			if details.Subscribed() {
				subscribed++
			}
		}
		part.become("connected_clients", len(clients), "cluster_connections", 0, "maxclients", s.maxClients,
			"blocked_clients", blocked, "tracking_clients", tracking, "pubsub_clients", subscribed)
	case "Stats":
		_, ever := s.clients.Count()
		part.replace("total_connections_received", ever)
	case "Replication":
		part.become("role", "master", "connected_slaves", fewestReplicas(s.cluster.Map()), "master_failover_state", "no-failover",
			"master_replid", s.runID, "master_repl_offset", 0)
	case "Cluster":
		part.become("cluster_enabled", 0)
	}
}
