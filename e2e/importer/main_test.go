// Package importer tests `bitspan import` as a process, between real servers.
package importer

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/e2e/importer/rig"
)

func TestMain(m *testing.M) {
	logging.Disable() // the writer's client would log each dial of a node that is down
	harness.Main(m)
}

const (
	keys    = 5000
	library = "#!lua name=greetings\nredis.register_function('greet', function() return 'hello' end)"
)

func nodes(n ...*harness.Node) []*harness.Node { return n }

func standalone(t *testing.T, config ...string) *harness.Node {
	return harness.StartStandalone(t, harness.Options{Config: config})
}

func filled(t *testing.T, config ...string) *harness.Node {
	n := standalone(t, config...)
	rig.Fill(t, n.Client(), keys)
	return n
}

func database(t *testing.T, n *harness.Node, db int) *redis.Client {
	client := rig.Client(n, db)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// untouched fails if the node has taken a write since the returned function was made.
func untouched(t *testing.T, n *harness.Node) (check func()) {
	before := harness.InfoInt(t, n, "rdb_changes_since_last_save")
	return func() {
		t.Helper()
		if changes := harness.InfoInt(t, n, "rdb_changes_since_last_save") - before; changes != 0 {
			t.Errorf("%s took %d writes", n.Addr(), changes)
		}
	}
}

// awaitReply waits until a command gives the reply.
func awaitReply(t *testing.T, client *harness.Client, want harness.Reply, command ...any) {
	t.Helper()
	harness.Until(t, "the target gives "+want.String(), func() bool { return client.Do(command...) == want })
}
