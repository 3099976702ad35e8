package server

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
)

var (
	// secrets are how nodes log in to each other, and are never shown.
	secrets = strings.Fields("requirepass masterauth primaryauth tls-key-file-pass tls-client-key-file-pass")

	nodePrefixes = strings.Fields("cluster- tls- rdma- unixsocket replica-announce slave-announce")
	nodeSettings = strings.Fields(`port bind bind-source-addr dir dbfilename appendfilename appenddirname logfile pidfile
		aclfile replicaof slaveof masteruser primaryuser replica-priority slave-priority availability-zone`)

	// A change of one of proxySettings would close the links that clients share, or change what the proxy promises.
	proxySettings = strings.Fields(`protected-mode maxclients maxmemory-clients timeout databases cluster-databases
		proto-max-bulk-len client-query-buffer-limit client-output-buffer-limit
		replica-read-only slave-read-only replica-serve-stale-data slave-serve-stale-data`)
)

// whyFixed says why a setting may not be changed through the proxy, or is "".
func whyFixed(name string) string {
	switch {
	case slices.Contains(proxySettings, name), slices.Contains(secrets, name):
		return "bitspan depends on it"
	case slices.Contains(nodeSettings, name),
		slices.ContainsFunc(nodePrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) }):
		return "it belongs to each node"
	}
	return ""
}

// settings gives names and values in turn, as a client sees them.
func (s *server) settings(run *engine.Run, call *client.Call, patterns [][]byte) ([]resp.Value, error) {
	reply, err := askAny(run, resp.RESP2, resp.Command("CONFIG", "GET", patterns))
	if err != nil {
		return nil, err
	}
	host, port, _ := net.SplitHostPort(call.Client.LocalAddr)
	own := map[string]string{
		"bind": host, "port": port, "tls-port": "0", "maxclients": strconv.Itoa(s.maxClients), "timeout": "0",
		"databases": strconv.FormatInt(run.Limits().Databases, 10), "cluster-enabled": "no", "replicaof": "", "slaveof": "",
	}
	var shown []resp.Value
	for pair := range slices.Chunk(reply.Elems(), 2) {
		name := strings.ToLower(pair[0].Text())
		if value, ok := own[name]; ok {
			pair[1] = resp.AppendBulkString(nil, value)
		}
		if !slices.Contains(secrets, name) {
			shown = append(shown, pair...)
		}
	}
	return shown, nil
}

func (s *server) configGet(run *engine.Run, call *client.Call) ([]byte, error) {
	shown, err := s.settings(run, call, call.Args[2:])
	return append(call.Login.Proto.AppendMap(nil, len(shown)/2), slices.Concat(shown...)...), err
}

// configSet lets a fixed setting be set to the value that it shows, since some tools set back all that they read.
func (s *server) configSet(run *engine.Run, call *client.Call) ([]byte, error) {
	if len(call.Args)%2 != 0 {
		return nil, client.ErrSyntax
	}
	var changes [][]byte
	for pair := range slices.Chunk(call.Args[2:], 2) {
		name, _, _ := strings.Cut(strings.ToLower(string(pair[0])), "\x00") // a node compares names only up to a zero byte
		why := whyFixed(name)
		if why == "" {
			changes = append(changes, pair...)
			continue
		}
		shown, err := s.settings(run, call, pair[:1])
		if err != nil {
			return nil, err
		}
		if len(shown) != 2 || !strings.EqualFold(shown[0].Text(), name) || shown[1].Text() != string(pair[1]) {
			return nil, fmt.Errorf("CONFIG SET failed (possibly related to argument '%.128s') - %s, so set it where the nodes are configured", name, why)
		}
	}
	if len(changes) == 0 {
		return resp.OK, nil
	}
	request := call.Change(nodes.AllNodes)
	request.Args = resp.Command("CONFIG", "SET", changes)
	return nodes.Agreed(run.Broadcast(request))
}
