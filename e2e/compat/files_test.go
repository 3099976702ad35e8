package compat

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestSavesAndLoadsReachTheFilesOfEveryNode(t *testing.T) {
	t.Parallel()
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		t.Parallel()
		users := filepath.Join(t.TempDir(), "users.acl")
		setUsers := func(lines string) {
			if err := os.WriteFile(users, []byte("user proxy on >own ~* &* +@all\n"+lines), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		setUsers("user old on >secret ~* +@all\n")
		cluster := harness.StartCluster(t, harness.Options{Engine: engine, Shards: 2, Replicas: 1, Config: []string{"aclfile " + users}})
		options := cluster.ProxyOptions("--cluster-user", "proxy")
		options.Env = append(options.Env, "BITSPAN_CLUSTER_PASSWORD=own")
		proxy := harness.StartProxyWith(t, options)
		c := proxy.Dial(t)
		has := func(node *harness.Node, file, text string) bool {
			content, _ := os.ReadFile(filepath.Join(node.Dir, file))
			return strings.Contains(string(content), text)
		}

		for _, save := range []string{"SAVE", "BGSAVE"} {
			for _, primary := range cluster.Primaries(t) {
				c.Must("SET", cluster.KeyOn(t, primary, "k"), "before "+save)
				harness.Until(t, "the replica's sync has ended", func() bool { return harness.Info(t, primary, "rdb_bgsave_in_progress") == "0" })
			}
			c.Must(save)
			for _, primary := range cluster.Primaries(t) {
				harness.Until(t, save+" has written the value", func() bool { return has(primary, "dump.rdb", "before "+save) })
			}
		}
		expectError(t, c.Do("BGSAVE", "NOW"), "syntax error")

		c.Must("CONFIG", "SET", "maxmemory-samples", 7)
		c.Expect(harness.OK, "CONFIG", "REWRITE")
		for _, node := range cluster.Nodes {
			if !has(node, "server.conf", "maxmemory-samples 7") {
				t.Errorf("%s has not rewritten its configuration", node.Addr())
			}
		}

		old := proxy.Dial(t)
		old.Must("AUTH", "old", "secret")
		setUsers("user broken +nothing\n")
		expectError(t, c.Do("ACL", "LOAD"), "no change to the previously active ACL")
		old.Must("SET", "k", 1)
		setUsers("user new on >secret ~* +@all\n")
		c.Expect(harness.OK, "ACL", "LOAD")
		old.UntilClosed()
		for _, node := range cluster.Nodes {
			harness.Dial(t, node.Addr()).Expect(harness.OK, "AUTH", "new", "secret")
		}

		c.Must("ACL", "SETUSER", "saved")
		c.Expect(harness.OK, "ACL", "SAVE")
		c.Must("ACL", "DELUSER", "saved")
		c.Must("ACL", "LOAD")
		c.Expect(bulks("default", "new", "proxy", "saved"), "ACL", "USERS")
	})
}
