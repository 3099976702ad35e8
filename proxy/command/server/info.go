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
	"github.com/bitspan/bitspan/proxy/command/observe"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

// sumPatience is how long a plain INFO waits for every shard. Clients send it when they connect, and must be able to
// do that while a shard is down.
const sumPatience = 2 * time.Second

// The event loop itself merges so many bytes of INFO, and counts so many clients.
const shortInfos, fewClients = 40 << 10, 500

// unsummed are the sections for which one node's answer is enough.
var unsummed = []string{"server", "clients", "replication", "cluster", "modules"}

// counted are the sections that show what the proxies have counted.
var counted = []string{"# Stats\r\n", "# Commandstats\r\n", "# Errorstats\r\n"}

// section is one part of INFO.
type section struct {
	title  string
	fields []field
	// next is where the field after the last one added is expected. Nodes mostly have theirs in the same order.
	next int
}

// field has the values of all nodes that have it.
type field struct {
	name   string
	values []string
}

func (s *section) find(name string) int {
	return slices.IndexFunc(s.fields, func(f field) bool { return f.name == name })
}

// add takes a field of a further node.
func (s *section) add(name, value string) {
	if s.next >= len(s.fields) || s.fields[s.next].name != name {
		s.next = s.find(name)
		if s.next < 0 {
			s.next, s.fields = len(s.fields), append(s.fields, field{name: name})
		}
	}
	s.fields[s.next].values = append(s.fields[s.next].values, value)
	s.next++
}

// replace changes a field, if the nodes have it.
func (s *section) replace(name string, value any) {
	if i := s.find(name); i >= 0 {
		s.fields[i].values = []string{fmt.Sprint(value)}
	}
}

// become replaces all fields. It takes names and values in turn.
func (s *section) become(fields ...any) {
	s.fields = nil
	for pair := range slices.Chunk(fields, 2) {
		s.fields = append(s.fields, field{pair[0].(string), []string{fmt.Sprint(pair[1])}})
	}
}

func summed(title string) bool {
	return !slices.ContainsFunc(unsummed, func(name string) bool { return strings.EqualFold(name, title) })
}

func (s *server) info(run *engine.Run, call *client.Call) (reply []byte, err error) {
	texts, err := nodeInfos(run, call)
	if err != nil {
		return nil, err
	}
	totals := s.stats.OwnErrors()
	// Clients send a plain INFO when they connect, which must not depend on other proxies.
	if len(call.Args) > 1 && slices.ContainsFunc(counted, func(heading string) bool { return strings.Contains(texts[0], heading) }) {
		if totals, err = s.stats.Sum(run); err != nil {
			return nil, err
		}
	}
	clients, _ := s.clients.Count()
	err = run.WorkIf(clients > fewClients || len(texts)*len(texts[0]) > shortInfos, func() error {
		reply = s.mergeInfos(texts, call, totals)
		return nil
	})
	return reply, err
}

func (s *server) mergeInfos(texts []string, call *client.Call, totals observe.Totals) []byte {
	var text strings.Builder
	text.Grow(len(texts[0]) * 5 / 4)
	write := func(pieces ...string) {
		for _, piece := range pieces {
			text.WriteString(piece)
		}
	}
	for i, part := range readSections(texts) {
		if i > 0 {
			write("\r\n")
		}
		s.present(part, call, totals)
		write("# ", part.title, "\r\n")
		merges := summed(part.title)
		for _, f := range part.fields {
			value := f.values[0]
			if merges && len(f.values) > 1 {
				value = part.merge(f)
			}
			write(f.name, ":", value, "\r\n")
		}
	}
	return call.Login.Proto.AppendVerbatim(nil, text.String())
}

// nodeInfos gives the INFO of every primary, or of one if that is enough.
func nodeInfos(run *engine.Run, call *client.Call) ([]string, error) {
	plain := len(call.Args) == 1
	if !plain && !slices.ContainsFunc(call.Args[1:], func(name []byte) bool { return summed(string(name)) }) {
		reply, err := askAny(run, resp.RESP2, call.Args)
		return []string{reply.Text()}, err
	}

	if plain {
		run.Patience = min(sumPatience, run.Timeout()/2)
	}
	request := call.To(nodes.AllPrimaries)
	request.Joins = true
	answers, err := run.Broadcast(request)
	run.Patience = 0
	if err != nil && plain {
		// No sum is better than a partial one.
		reply, err := askAny(run, resp.RESP2, resp.Command("INFO", unsummed))
		return []string{reply.Text() + "\r\n# Persistence\r\nloading:0\r\n"}, err
	}
	replies, err := nodes.Replies(answers, err)
	texts := make([]string, len(replies))
	for i, reply := range replies {
		texts[i] = reply.Text()
	}
	return texts, err
}

func readSections(texts []string) (sections []*section) {
	for node, text := range texts {
		var current *section
		// One array has the values of all fields that the first node has.
		var values []string
		if node == 0 {
			values = make([]string, len(texts)*(strings.Count(text, "\n")+1))
		}
		for line := range strings.Lines(text) {
			line = strings.TrimSuffix(line, "\r\n")
			title, heading := strings.CutPrefix(line, "# ")
			if !heading {
				switch name, value, ok := strings.Cut(line, ":"); {
				case !ok || current == nil:
				case node == 0:
					current.fields = append(current.fields, field{name, append(values[:0:len(texts)], value)})
					values = values[len(texts):]
				default:
					current.add(name, value)
				}
				continue
			}
			switch known := slices.IndexFunc(sections, func(s *section) bool { return s.title == title }); {
			case node > 0 && !summed(title):
				current = nil
			case known >= 0:
				current = sections[known]
				current.next = 0
			default:
				current = &section{title: title}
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
func (s *server) present(part *section, call *client.Call, totals observe.Totals) {
	switch part.title {
	case "Server":
		part.fields = slices.DeleteFunc(part.fields, func(f field) bool {
			return strings.HasPrefix(f.name, "listener") || f.name == "availability_zone"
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
		part.replace("total_error_replies", totals.ErrorCount())
	case "Commandstats":
		part.become(totals.CommandFields()...)
	case "Errorstats":
		part.become(totals.ErrorFields()...)
	case "Replication":
		part.become("role", "master", "connected_slaves", fewestReplicas(s.cluster.Map()), "master_failover_state", "no-failover",
			"master_replid", s.runID, "master_repl_offset", 0)
	case "Cluster":
		part.become("cluster_enabled", 0)
	}
}
