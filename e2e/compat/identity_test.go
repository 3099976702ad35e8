package compat

import (
	"fmt"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestNoSecretReachesANodeInsideAnotherCommand(t *testing.T) {
	const secret = "hunter2"
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		s.Cluster.Each(t, "CONFIG", "SET", "slowlog-log-slower-than", 0, "slowlog-max-len", 10000)
		defer s.Cluster.Each(t, "CONFIG", "SET", "slowlog-log-slower-than", 10000, "slowlog-max-len", 128)
		defer s.Cluster.Each(t, "ACL", "DELUSER", "bob")
		// The commands that a restricted user queues are checked one by one.
		for _, c := range []*harness.Client{s.Proxy.Dial(t), addUser(t, s.Proxy, "limited", "~app:* +@all")} {
			c.Must("ACL", "SETUSER", "bob", "on", ">"+secret)
			for _, line := range []string{
				"acl setuser bob <" + secret, "CONFIG SET maxmemory 0 masterauth " + secret, "CONFIG SET requirepass " + secret,
				"AUTH nobody " + secret, "HELLO 2 AUTH nobody " + secret,
				"MIGRATE localhost 1 app:k 0 1 AUTH " + secret, "MIGRATE localhost 1 app:k 0 1 COPY AUTH2 bob " + secret,
			} {
				c.Pipeline(command{words(line)}, command{"MULTI"}, command{words(line)}, command{"EXEC"},
					command{"BITSPAN.EXPLAIN", words(line)}, command{"BITSPAN.EXPLAIN", "MULTI", words(line)})
			}
		}
		logged := 0
		for _, node := range s.Cluster.Nodes {
			for _, entry := range harness.Dial(t, node.Addr()).Must("SLOWLOG", "GET", -1).Elems() {
				if logged++; strings.Contains(string(entry), secret) {
					t.Errorf("SLOWLOG has %v", entry.Elems()[3].Texts())
				}
			}
		}
		if logged == 0 {
			t.Error("SLOWLOG is empty")
		}
	})
}

func TestAClientIDNamesNoStrangerOnAnotherProxy(t *testing.T) {
	cluster := harness.SharedCluster(t, harness.Redis88)
	here, there := harness.StartProxy(t, cluster), harness.StartProxy(t, cluster)
	var ids []int64
	var strangers []*harness.Client
	for range 5 {
		ids, strangers = append(ids, here.Dial(t).Must("CLIENT", "ID").Int()), append(strangers, there.Dial(t))
	}
	c := there.Dial(t)
	for _, id := range ids {
		if id < 1 || id >= 1<<53 {
			t.Errorf("the ID %d does not fit in a double", id)
		}
		c.Expect(harness.Int(1), "CLIENT", "KILL", "ID", id)
	}
	for _, stranger := range strangers {
		stranger.Expect(harness.Pong, "PING")
	}
	if got := infoField(c, "stats", "total_connections_received"); got != fmt.Sprint(len(strangers)+1) {
		t.Errorf("INFO counts %s connections", got)
	}
}

func TestABlockedClientLosesARevokedKey(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	admin, watcher := harness.StartProxy(t, s.Cluster).Dial(t), s.Proxy.Dial(t)
	waiter := addUser(t, s.Proxy, "waiter", "+@all")
	for wait, push := range map[string]string{
		"BLPOP a 0": "RPUSH a x", "BLMOVE {b}1 {b}2 LEFT LEFT 0": "RPUSH {b}1 x", "BZPOPMIN c d 0": "ZADD d 1 x",
		"XREAD BLOCK 0 STREAMS e 0": "XADD e * f x",
	} {
		admin.Must("ACL", "SETUSER", "waiter", "allkeys")
		waiter.Send(words(wait))
		awaitBlocked(t, watcher, 1)
		admin.Must("ACL", "SETUSER", "waiter", "resetkeys")
		admin.Must(words(push))
		expectError(t, waiter.Receive(), "NOPERM")
		admin.Expect(harness.Int(1), "EXISTS", words(push)[1])
	}
}
