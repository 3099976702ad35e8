package executor_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/cluster"
	"github.com/bitspan/bitspan/proxy/executor"
	"github.com/bitspan/bitspan/proxy/scratch"
	"github.com/bitspan/bitspan/slotmap/discovery"
)

func TestMain(m *testing.M) { harness.Main(m) }

// The session keeps most of these commands to itself, so the tests through a proxy do not bring them here.
func TestRunTakesAnyCommand(t *testing.T) {
	config := cluster.Config{Timeout: harness.Patience, Credentials: func() (string, string) { return "", "" }}
	seed := harness.SharedCluster(t, harness.Redis88).Nodes[0].Addr()
	topology := discovery.New(discovery.Config{Seeds: []string{seed}, Dial: config.Dial, Credentials: config.Credentials})
	nodes := cluster.New(topology, config)
	var background sync.WaitGroup
	t.Cleanup(background.Wait)
	background.Go(func() { topology.Run(t.Context()) })
	background.Go(func() { nodes.Run(t.Context()) })
	harness.Until(t, "the slots are known", func() bool { return nodes.Map().Complete() })

	oracle := harness.Dial(t, harness.SharedOracle(t).Addr())
	commands, _ := resp.Value(oracle.Must("COMMAND")).Decode().([]any)
	table, err := planner.NewTable(commands)
	if err != nil {
		t.Fatal(err)
	}
	e := executor.New(executor.Config{Cluster: nodes, Turns: new(scratch.Turns)})
	run := func(line string) harness.Reply {
		args := resp.Command(strings.Fields(line))
		command, _ := table.Lookup(args)
		reply, err := e.Run(t.Context(), &client.Call{
			Client: &client.Client{Login: cluster.Login{Proto: resp.RESP2}}, Policy: policy.Default(), Table: table,
			Command: command, Args: args, Route: command.Route(args, nil), Grow: func(int) error { return nil },
		})
		if err != nil {
			reply = resp.AppendError(nil, err)
		}
		return harness.Reply(reply)
	}

	for _, line := range []string{"SET a 1", "LPUSH a x", "MSET b 2 c 3 b 4", "MGET c a x b", "EXISTS a a b x", "DEL a a b", "PUBLISH news x", "MSET a 1 b"} {
		if got, want := run(line), oracle.Do(strings.Fields(line)); got != want {
			t.Errorf("%s: got %v, want %v", line, got, want)
		}
	}
	if got := run("DBSIZE"); !got.HasError("ERR bitspan does not run DBSIZE") {
		t.Errorf("without a handler: got %v", got)
	}
	e.Handle("dbsize", func(context.Context, *client.Call) ([]byte, error) { return []byte(harness.Int(7)), nil })
	if got := run("DBSIZE"); got != harness.Int(7) {
		t.Errorf("with a handler: got %v", got)
	}
}
