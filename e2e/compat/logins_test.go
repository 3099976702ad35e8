package compat

import (
	"fmt"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestADeletedUsersConnectionIsClosedOnEveryProxy(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		admin := harness.StartProxy(t, s.Cluster).Dial(t)
		defer admin.Must("ACL", "DELUSER", "app", "intruder")
		admin.Must("RPUSH", "list", "x")
		for i, line := range []string{
			"BLPOP list 0", "KEYS *", "FLUSHALL", "ACL SETUSER intruder on nopass +@all", "LPOP list", "SUNIONSTORE list a b", "WATCH list",
		} {
			password := fmt.Sprint("secret", i)
			admin.Must("ACL", "SETUSER", "app", "reset", "on", ">"+password, "~*", "&*", "+@all")
			old, idle, blocked := s.Proxy.Dial(t), s.Proxy.Dial(t), s.Proxy.Dial(t)
			for _, c := range []*harness.Client{old, idle, blocked} {
				c.Must("AUTH", "app", password)
			}
			blocked.Send("BLPOP", "empty", 0)
			awaitBlocked(t, old, 1)
			admin.Pipeline(command{"ACL", "DELUSER", "app"}, command{"ACL", "SETUSER", "app", "on", ">another", "~*", "&*", "+@all"})
			if reply, err := old.TryDo(words(line)); err == nil && !reply.IsError() {
				t.Fatalf("%s gives %v", line, reply)
			}
			for _, c := range []*harness.Client{old, idle, blocked} {
				c.UntilClosed()
			}
		}
		admin.Expect(bulks("x"), "LRANGE", "list", 0, -1)
	})
}

// rotated logs a client in on the proxy and one on the oracle, and then changes their user by rules.
func rotated(t *testing.T, s *harness.Stack, protocol int, rules string) (app, admin pair) {
	app, admin = dialPair(t, s, protocol), dialPair(t, s, 2)
	// A password of its own keeps it from the links of earlier tests.
	admin.same("ACL SETUSER rotated reset on ~app:* &app:* +@all >" + t.Name())
	t.Cleanup(func() { admin.same("ACL DELUSER rotated") })
	app.same("AUTH rotated " + t.Name())
	admin.same("ACL SETUSER rotated " + rules)
	return app, admin
}

const afterRotation = `
	SET app:a 1
	SET app:b 2
	SET app:c 3
	SET app:d 4
	MSET app:a 5 app:b 6 app:c 7
	BITOP OR app:e app:a app:b app:c
	SUNIONSTORE app:s app:t app:u
	RPUSH app:l 1 2
	BLPOP app:l 1
	LMPOP 2 app:m app:l LEFT
	EVAL return(redis.call('GET',KEYS[1])) 1 app:b
	ACL WHOAMI
	WATCH app:a
	MULTI
	INCR app:a
	GET app:b
	EXEC
	GET secret
	WATCH secret
	BITOP OR app:e app:a secret
	LMPOP 2 app:m secret LEFT
	DBSIZE`

func TestAnOpenConnectionOutlivesItsPassword(t *testing.T) {
	for _, rules := range []string{"resetpass >newer", "off"} {
		t.Run(words(rules)[0], func(t *testing.T) {
			eachProtocol(t, func(t *testing.T, protocol int) {
				app, admin := rotated(t, harness.Shared(t, harness.Redis88), protocol, rules)
				app.same(afterRotation)
				admin.same("ACL SETUSER rotated -incr")
				app.proxy.Pipeline(command{"WATCH", "app:a"}, command{"MULTI"}, command{"INCR", "app:a"}, command{"EXEC"})
				app.same("GET app:a")
			})
		})
	}
}

func TestAnIdleConnectionOutlivesItsPassword(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	app, _ := rotated(t, s, 2, "resetpass >newer")
	s.Cluster.Each(t, "CONFIG", "SET", "timeout", 3)
	defer s.Cluster.Each(t, "CONFIG", "SET", "timeout", 0)
	harness.Dial(t, s.Cluster.Nodes[0].Addr()).UntilClosed() // the nodes have closed whatever is idle
	app.same(afterRotation)
}

func TestAConnectionThatCannotCarryOnWithItsOldPasswordIsClosed(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	app, _ := rotated(t, s, 2, "resetpass >newer")
	current := s.Proxy.Dial(t)
	current.Must("AUTH", "rotated", "newer")
	harness.On(t, s.Cluster.Nodes[1], "CLIENT", "KILL", "USER", "rotated") // as a restart would
	app.proxy.UntilClosed()
	for _, node := range s.Cluster.Nodes {
		current.Must("GET", s.Cluster.KeyOn(t, node, "app:"))
	}
}

func TestAConnectionSubscribesWithinItsRightsAfterItsPassword(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	app, admin := rotated(t, s, 2, "resetpass >newer")
	app.same("SUBSCRIBE secret\nSUBSCRIBE app:news")
	admin.same("PUBLISH app:news hello")
	app.receive(t, 1)
	admin.same("ACL SETUSER rotated resetchannels")
	app.proxy.UntilClosed()
}
