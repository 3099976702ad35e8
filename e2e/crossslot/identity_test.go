package crossslot_test

import (
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

// loginAs makes a user on every node, and connects as that user.
func loginAs(t *testing.T, c *harness.Cluster, p *harness.Proxy, user, rules string) *harness.Client {
	t.Helper()
	setUser(t, c, user, "reset on >secret +asking +readonly "+rules)
	client := p.Dial(t)
	client.Must("AUTH", user, "secret")
	return client
}

func setUser(t *testing.T, c *harness.Cluster, user, rules string) {
	t.Helper()
	command := []any{"ACL", "SETUSER", user}
	for _, rule := range strings.Fields(rules) {
		command = append(command, rule)
	}
	c.Each(t, command...)
}

func TestAKeyOutsideTheUsersPatternIsRefusedWithNothingWritten(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		proxy := splitProxy(t, s.Cluster)
		run(t, proxy.Dial(t), "SET app:a a; SET secret b; SADD secret:set x")
		c := loginAs(t, s.Cluster, proxy, "app", "~app:* +@all")
		for _, command := range []string{
			"BITOP OR app:d app:a secret", "BITOP OR secret app:a app:b", "MSET app:x 1 app:y 2 other 3", "MGET app:a secret", "DEL app:a secret",
			"SUNION app:s secret:set", "SUNIONSTORE app:d app:s secret:set", "ZUNION 2 app:z secret:set", "COPY secret app:d",
			"SORT secret:set ALPHA STORE app:d", "RENAME secret app:d", "RENAME app:a other", "MSETNX app:x 1 other 2", "LMPOP 2 app:l secret LEFT",
			"BLMOVE secret app:l LEFT LEFT 1", "WATCH app:a secret", "BITSPAN.EXPLAIN BITOP OR app:d app:a secret",
		} {
			expectError(t, c, command, "NOPERM")
		}
		replies := c.Pipeline(script("MULTI; SET app:x 1; BITOP OR app:d app:a secret; EXEC")...)
		if !replies[2].HasError("NOPERM") || !replies[3].HasError("EXECABORT") {
			t.Errorf("the transaction gave %v", replies)
		}
		expectKeys(t, s.Cluster, "app:a", "secret", "secret:set")

		// The pattern need not cover the proxy's temporary keys.
		expect(t, c, "SADD app:s x; SUNIONSTORE app:d app:s app:t; RENAME app:d app:e; SCARD app:e", harness.Int(1))
	})
}

func TestAPlanNeedsTheRightToItsCommandAndNoOther(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		run(t, s.Proxy.Dial(t), "SETBIT a 1 1; SETBIT b 2 1; SADD s 1 2; SADD t 2 3")

		expectError(t, loginAs(t, s.Cluster, s.Proxy, "nobitop", "~* +@all -bitop"), "BITOP OR d a b", "NOPERM", "'bitop'")
		expectKeys(t, s.Cluster, "a", "b", "s", "t")

		bitmap := loginAs(t, s.Cluster, s.Proxy, "bitmap", "~* +@bitmap")
		expect(t, bitmap, "BITOP OR d a b; BITOP XOR d d a; BITCOUNT d", harness.Int(1))
		expectError(t, bitmap, "GET d", "NOPERM")
		queuing := loginAs(t, s.Cluster, s.Proxy, "queuing", "~* +@bitmap +@transaction")
		expect(t, queuing, "WATCH {d}other; MULTI; BITOP OR d a b; BITCOUNT d; EXEC", harness.Array(harness.Int(1), harness.Int(2)))
		expect(t, queuing, "WATCH {d}other; MULTI; SETBIT d 9 1; EXEC", harness.Array(harness.Int(0)))

		reader := loginAs(t, s.Cluster, s.Proxy, "reader", "%R~* +@read")
		expect(t, reader, "SINTER s t", harness.Array(harness.Bulk("2")))
		expect(t, reader, "ZINTERCARD 2 s t", harness.Int(1))
		expectError(t, reader, "SINTERSTORE u s t", "NOPERM")
	})
}

func TestAScriptBesideAPlanStillRunsAsItsCaller(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	run(t, s.Proxy.Dial(t), "SET {d}secret 1; SADD s x")
	c := loginAs(t, s.Cluster, s.Proxy, "scripter", "~* +@all -get")
	replies := run(t, c, "MULTI; SUNIONSTORE d s; EVAL return(redis.call('GET',KEYS[1])) 1 {d}secret; EXEC").Elems()
	if len(replies) != 2 || replies[0] != harness.Int(1) || !strings.Contains(replies[1].Text(), "no permissions to run the 'get' command") {
		t.Fatalf("got %v", replies)
	}
}

func TestARightWithdrawnBeforeExecStopsTheWholeTransaction(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c := loginAs(t, s.Cluster, splitProxy(t, s.Cluster), "fading", "~* +@all")
	run(t, c, "MULTI; SET a 1; SUNIONSTORE b s")
	setUser(t, s.Cluster, "fading", "-sunionstore")
	expectError(t, c, "EXEC", "NOPERM", "'sunionstore'")
	expectKeys(t, s.Cluster)
}

func TestAnOldPasswordStopsWorkingAtOnce(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		// These leave open links, shared and private, under the old password.
		run(t, loginAs(t, s.Cluster, s.Proxy, "rotating", "~* +@all"), "SET a 1; BITOP OR d a b")
		setUser(t, s.Cluster, "rotating", "resetpass >newer")

		c := s.Proxy.Dial(t)
		expectError(t, c, "AUTH rotating secret", "WRONGPASS")
		expectError(t, c, "HELLO 3 AUTH rotating secret", "WRONGPASS")
		expect(t, c, "AUTH rotating newer; ACL WHOAMI", harness.Bulk("rotating"))
	})
}

func TestOnceTheDefaultUserHasAPasswordANewClientNeedsIt(t *testing.T) {
	cluster := harness.StartCluster(t, harness.Options{})
	setUser(t, cluster, "proxy", "on >own ~* &* +@all")
	options := cluster.ProxyOptions("--cluster-user", "proxy")
	options.Env = append(options.Env, "BITSPAN_CLUSTER_PASSWORD=own")
	proxy := harness.StartProxyWith(t, options)
	run(t, proxy.Dial(t), "SET a 1; BITOP OR d a b")

	setUser(t, cluster, "default", "resetpass >secret")
	c := proxy.Dial(t)
	for _, command := range []string{"GET a", "BITOP OR e a b", "SINTER s t", "DBSIZE", "BITSPAN.EXPLAIN GET a"} {
		expectError(t, c, command, "NOAUTH")
	}
	expect(t, c, "AUTH secret; BITOP OR e a b; GET e", harness.Bulk("1"))
}
