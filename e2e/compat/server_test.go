package compat

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestConnectionCommandsAnswerAsRedisDoes(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol int) {
		p := dialPair(t, harness.Shared(t, harness.Redis88), protocol)
		p.same(`
			CLIENT GETNAME
			CLIENT SETNAME worker
			CLIENT GETNAME
			CLIENT SETNAME naïve
			CLIENT SETINFO lib-name mine
			CLIENT SETINFO LIB-VER é
			CLIENT SETINFO colour red
			CLIENT MAINT_NOTIFICATIONS ON
			CLIENT LIST TYPE master
			CLIENT LIST TYPE odd
			CLIENT LIST ID x
			CLIENT LIST ID 99999999
			CLIENT LIST what
			CLIENT KILL 127.0.0.1:1
			CLIENT KILL ID 0
			CLIENT KILL ID 99999999
			CLIENT KILL USER nobody
			CLIENT KILL TYPE odd
			CLIENT KILL MAXAGE x
			CLIENT KILL MAXAGE 0
			CLIENT KILL MAXAGE 999999
			CLIENT KILL SKIPME perhaps
			CLIENT KILL ID 1 ADDR
			CLIENT UNBLOCK x
			CLIENT UNBLOCK 99999999
			CLIENT UNBLOCK 1 why
			CLUSTER SHARDS
			CLUSTER INFO
			ACL WHOAMI
			ACL DELUSER default
			ACL DELUSER nobody
			ACL SETUSER broken +nothing
			ACL LOG x
			CONFIG GET cluster-enabled
			CONFIG GET maxmemory-policy
			CONFIG GET nothing
			CONFIG SET nothing 1
			CONFIG SET maxmemory-policy odd
			CONFIG SET hz 10 maxmemory
			SLOWLOG GET -2
			COMMAND GETKEYS MSET a 1 b 2
			COMMAND DOCS get
			COMMAND LIST FILTERBY PATTERN bitop
			INFO cluster
			INFO nothing
			WAIT 0 0
			WAIT 1 10
			WAIT x 0
			WAIT 0 -1
			WAITAOF 0 0 0
			WAITAOF 1 0 0
			RESET
			CLIENT GETNAME`)
		expect(t, p.proxy.Must("ROLE").Elems()[0], p.oracle.Must("ROLE").Elems()[0])
	})
}

func TestAClientsLabelsAreBounded(t *testing.T) {
	c, long := harness.Shared(t, harness.Redis88).Proxy.Dial(t), strings.Repeat("x", 4097)
	for _, line := range []string{"CLIENT SETNAME", "HELLO 2 SETNAME", "CLIENT SETINFO lib-name"} {
		expectError(t, c.Do(words(line), long), "at most 4096 bytes")
	}
}

func TestHelloGivesNoNodesZone(t *testing.T) {
	cluster := harness.SharedCluster(t, harness.Valkey91)
	cluster.Each(t, "CONFIG", "SET", "availability-zone", "west")
	defer cluster.Each(t, "CONFIG", "SET", "availability-zone", "")
	c := harness.StartProxy(t, cluster).Dial(t)
	if replies := c.Must("HELLO", 2) + c.Must("HELLO", 3) + c.Must("INFO"); strings.Contains(string(replies), "availability_zone") {
		t.Errorf("got %s", string(replies))
	}
}

func TestClientListAndKillAreAboutTheProxysClients(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	admin, waiter, listener := s.Proxy.Dial(t), s.Proxy.Dial(t), s.Proxy.Dial(t)
	waiter.Must("CLIENT", "SETNAME", "waiter")
	waiterID, listenerID := waiter.Must("CLIENT", "ID").Int(), listener.Must("CLIENT", "ID").Int()
	waiter.Send("BLPOP", "nothing", 0)
	listener.Must("SUBSCRIBE", "news")
	awaitBlocked(t, admin, 1)

	for id, pattern := range map[int64]string{
		waiterID:   fmt.Sprintf(`^id=%d addr=%s laddr=%s .*name=waiter .*flags=b .*cmd=blpop user=default `, waiterID, waiter.LocalAddr(), s.Proxy.Addr),
		listenerID: `flags=P db=0 sub=1 psub=0 ssub=0 multi=-1 .*cmd=subscribe `,
	} {
		if line := admin.Must("CLIENT", "LIST", "ID", id).Text(); !regexp.MustCompile(pattern).MatchString(line) {
			t.Errorf("%q does not match %s", line, pattern)
		}
	}

	admin.Expect(harness.Int(1), "CLIENT", "UNBLOCK", waiterID)
	expect(t, waiter.Receive(), "*-1\r\n")
	admin.Expect(harness.Int(0), "CLIENT", "UNBLOCK", waiterID)
	waiter.Send("WAIT", 5, 0)
	awaitBlocked(t, admin, 1)
	admin.Expect(harness.Int(1), "CLIENT", "UNBLOCK", waiterID, "ERROR")
	expectError(t, waiter.Receive(), "UNBLOCKED client unblocked via CLIENT UNBLOCK")

	admin.Expect(harness.Int(1), "CLIENT", "KILL", "TYPE", "pubsub", "ID", listenerID)
	admin.Expect(harness.OK, "CLIENT", "KILL", waiter.LocalAddr().String())
	listener.UntilClosed()
	waiter.UntilClosed()
	admin.Expect(harness.Int(1), "CLIENT", "KILL", "ADDR", admin.LocalAddr().String(), "SKIPME", "no")
	admin.UntilClosed()
}

func TestTheProxysOwnAnswersObeyTheACL(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		admin := s.Proxy.Dial(t)
		admin.Must("RPUSH", "theirs", "x")
		c := addUser(t, s.Proxy, "narrow", "~mine* &open +get +blpop +subscribe +psubscribe")
		for line := range strings.Lines(`CLIENT ID
			CLIENT LIST
			CLIENT KILL TYPE normal
			CLIENT TRACKING ON
			INFO
			ROLE
			COMMAND
			DBSIZE
			KEYS *
			SCAN 0
			RANDOMKEY
			FLUSHALL
			WAIT 0 0
			CONFIG GET port
			CONFIG SET hz 11
			ACL SETUSER narrow +@all
			SLOWLOG GET
			SCRIPT LOAD return
			SCRIPT KILL
			FUNCTION FLUSH
			PUBSUB CHANNELS
			BRPOP mine 0
			BLPOP mine theirs 0
			SUBSCRIBE open closed
			PSUBSCRIBE *`) {
			expectError(t, c.Do(words(line)), "NOPERM")
		}
		admin.Expect(harness.Int(1), "LLEN", "theirs")

		// A waiter needs no right but its own command's.
		c.Send("BLPOP", "mine1", "mine2", 0)
		awaitBlocked(t, admin, 1)
		admin.Must("RPUSH", "mine2", "x")
		expect(t, c.Receive(), bulks("mine2", "x"))

		c.Must("SUBSCRIBE", "open")
		admin.Must("ACL", "SETUSER", "narrow", "resetchannels")
		c.UntilClosed()
	})
}

func TestInfoReadsAsOneStandaloneMaster(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		c := s.Proxy.Dial(t)
		c.Must("CONFIG", "RESETSTAT")
		for i := range 30 {
			c.Must("SETEX", i, 1000, "x")
		}
		c.Must("SET", "lasting", "x")
		for _, sections := range [][]string{nil, {"everything"}} {
			info := c.Must("INFO", sections).Text()
			for _, want := range []string{
				`_mode:standalone\r`, `\nrole:master\r`, `\ncluster_enabled:0\r`, `\nloading:0\r`, `\nredis_version:\d`,
				`\ndb0:keys=31,expires=30,`, `\ntcp_port:` + s.Proxy.Addr[strings.LastIndex(s.Proxy.Addr, ":")+1:],
			} {
				if !regexp.MustCompile(want).MatchString(info) {
					t.Errorf("INFO %v lacks %s", sections, want)
				}
			}
			if leak := regexp.MustCompile(`cluster_(state|known_nodes|enabled:1)|_mode:cluster`).FindString(info); leak != "" {
				t.Errorf("INFO %v shows %s", sections, leak)
			}
		}
		if stats := infoField(c, "commandstats", "cmdstat_setex"); !strings.HasPrefix(stats, "calls=30,") {
			t.Errorf("cmdstat_setex is %s", stats)
		}
		c.Must("SETBIT", "a", 80_000_000, 1)
		c.Must("SETBIT", "b", 80_000_000, 1)
		if used := harness.Bulk(infoField(c, "memory", "used_memory")).Int(); used < 20_000_000 {
			t.Errorf("used_memory is %d with two values of 10 MB on two shards", used)
		}
		stats := c.Must("MEMORY", "STATS").Elems()
		expect(t, stats[slices.Index(stats, harness.Bulk("keys.count"))+1], harness.Int(33))
	})
}

func TestCommandDescribesTheProxysOwnCommands(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol int) {
		s := harness.Shared(t, harness.Redis88)
		c := harness.DialProtocol(t, s.Proxy.Addr, protocol)
		c.Expect(harness.Int(len(c.Must("COMMAND").Elems())), "COMMAND", "COUNT")
		c.Expect(bulks("bitspan.add", "bitspan.count", "bitspan.dropids", "bitspan.explain", "bitspan.has", "bitspan.offsets", "bitspan.query",
			"bitspan.rem", "bitspan.retention", "bitspan.scan", "bitspan.status", "bitspan.top"),
			"COMMAND", "LIST", "FILTERBY", "PATTERN", "bitspan.*")
		c.Expect(bulks("a", "b"), "COMMAND", "GETKEYS", "BITSPAN.COUNT", "OR", "a", "b")
		c.Expect(bulks("store", "d", "users"), "COMMAND", "GETKEYS", "BITSPAN.QUERY", 1, "store", "STORE", "d", "$1", "SCAN", "$1", 0, 9, "IDS", "users")

		// BITSPAN.SCAN has its key where BITCOUNT does, and is as read-only.
		infos := c.Must("COMMAND", "INFO", "bitcount", "BITSPAN.SCAN", "nothing").Elems()
		if model, own := infos[0].Elems(), infos[1].Elems(); !slices.Equal(model[2:], own[2:]) || !infos[2].IsNull() {
			t.Errorf("BITSPAN.SCAN is\n%q, and BITCOUNT\n%q", own, model)
		}
		if docs := c.Must("COMMAND", "DOCS", "bitspan.retention").Elems(); len(docs) != 2 || !strings.Contains(string(docs[1]), "cohort") {
			t.Errorf("the docs are %v", docs)
		}
	})
}

func TestConfigSparesTheSettingsOfEachNode(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c := s.Proxy.Dial(t)
	all := c.Must("CONFIG", "GET", "*").Texts()
	for setting := range slices.Chunk(all, 2) {
		if slices.Contains(words("port bind maxclients cluster-enabled databases"), setting[0]) {
			c.Expect(harness.OK, "CONFIG", "SET", setting)
		}
		if setting[0] == "requirepass" || setting[0] == "masterauth" {
			t.Errorf("CONFIG GET shows %s", setting[0])
		}
	}
	for _, line := range []string{"port 1", "DIR /", "cluster-node-timeout 1", "hz 77 proto-max-bulk-len 2mb", "requirepass x", "p* 1x port 0"} {
		expectError(t, c.Do("CONFIG", "SET", words(line)), "so set it where the nodes are configured")
	}
	if after := c.Must("CONFIG", "GET", "hz").Texts(); after[1] == "77" {
		t.Error("a refused CONFIG SET changed hz")
	}
	expectError(t, c.Do("ACL", "SETUSER", "default", "off"), "could lock itself out")
}

func TestSlowLogMergesTheShards(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c := s.Proxy.Dial(t)
	const slow = "for i = 1, 2e7 do end"
	c.Must("SLOWLOG", "RESET")
	keys := map[string]bool{}
	for _, primary := range s.Cluster.Primaries(t) {
		key := s.Cluster.KeyOn(t, primary, "slow")
		keys[key] = true
		c.Must("EVAL", slow, 1, key)
	}
	ids, entries := map[int64]bool{}, c.Must("SLOWLOG", "GET", -1).Elems()
	for _, entry := range entries {
		ids[entry.Elems()[0].Int()] = true
		args := entry.Elems()[3].Texts()
		delete(keys, args[len(args)-1])
	}
	if len(keys) > 0 || len(ids) != len(entries) || c.Must("SLOWLOG", "LEN").Int() < 3 || len(c.Must("SLOWLOG", "GET", 2).Elems()) != 2 {
		t.Errorf("the log lacks %v, or repeats an ID: %v", keys, entries)
	}
}

func TestChangesReachReplicasAndADeadShardGivesNoPartialAnswer(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, harness.Options{})
	replica := cluster.AddNode(t, cluster.Nodes[0])
	proxy := harness.StartProxy(t, cluster, "--timeout", "3s")
	c := proxy.Dial(t)
	c.Must("CONFIG", "SET", "maxmemory-policy", "allkeys-lfu")
	c.Must("ACL", "SETUSER", "app", "on", ">secret", "+@all")
	for _, node := range append(cluster.Primaries(t), replica) {
		direct := harness.Dial(t, node.Addr())
		direct.Expect(bulks("maxmemory-policy", "allkeys-lfu"), "CONFIG", "GET", "maxmemory-policy")
		direct.Expect(harness.OK, "AUTH", "app", "secret")
	}
	app := proxy.Dial(t)
	app.Must("AUTH", "app", "secret")
	c.Expect(harness.Int(1), "ACL", "DELUSER", "app")
	app.UntilClosed()
	expectError(t, harness.Dial(t, replica.Addr()).Do("AUTH", "app", "secret"), "WRONGPASS")

	c.Must("SET", cluster.KeyOn(t, cluster.Nodes[0], "k"), "x")
	cluster.Nodes[2].Kill()
	var clients []*harness.Client
	lines := []string{"DBSIZE", "KEYS *", "SCAN 0 COUNT 100", "RANDOMKEY", "INFO keyspace", "SCRIPT LOAD return", "WAIT 0 0", "ACL SETUSER app", "CONFIG SET hz 11"}
	for _, line := range lines {
		clients = append(clients, proxy.Dial(t))
		clients[len(clients)-1].Send(words(line))
	}
	// Clients ask for a plain INFO when they connect.
	if info := c.Must("INFO").Text(); !strings.Contains(info, "\nloading:0\r") || strings.Contains(info, "db0:") {
		t.Errorf("INFO is %q", info)
	}
	for i, waiting := range clients {
		if reply := waiting.Receive(); !reply.HasError("ERR") {
			t.Errorf("%s gave %s", lines[i], reply)
		}
	}
}
