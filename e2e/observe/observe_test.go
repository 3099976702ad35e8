// Package observe tests what an operator can see of the clients, through one of two proxies.
package observe

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// stack is a cluster with two proxies. The operator's client is on the near one.
type stack struct {
	*harness.Cluster
	near, far *harness.Proxy
	admin     *harness.Client
}

func start(t *testing.T, cluster *harness.Cluster, flags ...string) stack {
	s := stack{Cluster: cluster, near: harness.StartProxy(t, cluster, flags...), far: harness.StartProxy(t, cluster, flags...)}
	s.admin = s.near.Dial(t)
	s.far.Dial(t).Must("DBSIZE")
	s.admin.Must("DBSIZE")
	return s
}

func shared(t *testing.T, engine harness.Engine) stack {
	return start(t, harness.SharedCluster(t, engine))
}

// app is a named client of the far proxy.
func (s stack) app(t *testing.T, name string) *harness.Client {
	c := s.far.Dial(t)
	c.Must("CLIENT", "SETNAME", name)
	return c
}

func (s stack) logFrom(t *testing.T, microseconds int) {
	s.admin.Must("CONFIG", "SET", "slowlog-log-slower-than", microseconds)
	t.Cleanup(func() { s.Each(t, "CONFIG", "SET", "slowlog-log-slower-than", 10000) })
	s.admin.Must("SLOWLOG", "RESET")
}

// logged gives a client's commands in the log, oldest first, and the other clients' names.
func (s stack) logged(t *testing.T, c *harness.Client, name string) (commands, others []string) {
	for _, entry := range slices.Backward(s.admin.Must("SLOWLOG", "GET", -1).Elems()) {
		switch fields := entry.Elems(); {
		case fields[4].Text() == s.admin.LocalAddr().String():
		case fields[4].Text() != c.LocalAddr().String():
			others = append(others, strings.Join(fields[3].Texts(), " "))
		case fields[5].Text() != name:
			t.Errorf("an entry names another client: %v", entry)
		default:
			commands = append(commands, strings.Join(fields[3].Texts(), " "))
		}
	}
	return commands, others
}

func expectMatch(t *testing.T, text, pattern string, args ...any) {
	t.Helper()
	if pattern = fmt.Sprintf(pattern, args...); !regexp.MustCompile(pattern).MatchString(text) {
		t.Errorf("%q does not match %s", text, pattern)
	}
}

func TestTheSlowLogAndCommandStatsHaveWhatClientsSentAndNoSteps(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := shared(t, engine)
		app, long := s.app(t, "app"), strings.Repeat("v", 200)
		s.logFrom(t, 0)
		s.admin.Must("CONFIG", "RESETSTAT")
		app.Must("SET", "a", long)
		app.Must("BITOP", "OR", "c", "a", "b")
		app.Must("MGET", "a", "b", "{a}2")
		app.Pipeline(harness.Command{"MULTI"}, harness.Command{"SET", "b", 1}, harness.Command{"DEL", "c"}, harness.Command{"EXEC"})
		app.Do("AUTH", "someone", "secret")
		app.Do("INCR", "a")
		app.Do("INCR")
		app.Must("BLPOP", "nothing", 0.02)

		got, others := s.logged(t, app, "app")
		want := []string{
			"SET a " + long[:128] + "... (72 more bytes)", "BITOP OR c a b", "MGET a b {a}2", "EXEC SET b 1 DEL c",
			"AUTH (redacted) (redacted)", "INCR a",
		}
		if !slices.Equal(got, want) || others != nil {
			t.Errorf("the log has %q and %q, want only %q", got, others, want)
		}
		if length := s.admin.Must("SLOWLOG", "LEN").Int(); length < int64(len(want)) || len(s.admin.Must("SLOWLOG", "GET", 2).Elems()) != 2 {
			t.Errorf("the log's length is %d, or GET ignores its count", length)
		}

		s.admin.Must("SET", "near", 1)
		stats := s.admin.Must("INFO", "commandstats", "keyspace").Text()
		expectMatch(t, stats, `\ncmdstat_bitop:calls=1,usec=[1-9]`)
		expectMatch(t, stats, `\ncmdstat_set:calls=3,`)
		expectMatch(t, stats, `\ncmdstat_incr:calls=1,.*,rejected_calls=1,failed_calls=1\r`)
		expectMatch(t, stats, `\r\n\r\n# Keyspace\r\ndb0:`)
		if step := regexp.MustCompile(`cmdstat_(acl|spublish|hset|strlen|get:|eval)`).FindString(stats); step != "" {
			t.Errorf("the proxy's own %s is counted", step)
		}
	})
}

func TestErrorstatsCountWhatClientsGot(t *testing.T) {
	s := shared(t, harness.Redis88)
	app, oracle := s.app(t, "app"), harness.Dial(t, harness.SharedOracle(t).Addr())
	s.admin.Must("CONFIG", "RESETSTAT")
	oracle.Must("CONFIG", "RESETSTAT")
	for _, c := range []*harness.Client{app, oracle} {
		c.Pipeline([]harness.Command{
			{"SET", "a", "text"}, {"LPUSH", "a", 1}, {"SUNION", "a", "b"}, {"NOTHING"}, {"SELECT", -1}, {"EVALSHA", strings.Repeat("0", 40), 0},
			{"MULTI"}, {"GET"}, {"EXEC"}, {"EVAL", "return {err = 'OWN code'}", 0},
		}...)
	}
	s.admin.Same(oracle, "INFO", "errorstats")
	expectMatch(t, s.admin.Must("INFO", "stats").Text(), `\ntotal_error_replies:8\r`)
	expectMatch(t, app.Must("INFO").Text(), `\nerrorstat_WRONGTYPE:count=2\r`)
}

func TestACommandThatOnlyWaitedIsNotSlow(t *testing.T) {
	s := shared(t, harness.Redis88)
	app := s.app(t, "app")
	const slow = "local from = os.clock() while os.clock() - from < 0.6 do end"
	s.logFrom(t, 500_000)
	app.Pipeline(harness.Command{"GET", "k"}, harness.Command{"EVAL", slow, 1, "k"}, harness.Command{"STRLEN", "k"})
	if got, _ := s.logged(t, app, "app"); !slices.Equal(got, []string{"EVAL " + slow + " 1 k"}) {
		t.Errorf("the log has %q", got)
	}
}

func TestACommandThatOutlastsTheTimeoutIsLogged(t *testing.T) {
	s := start(t, harness.StartCluster(t, harness.Options{}), "--timeout", "3s")
	app := s.app(t, "app")
	const slow = "local from = redis.call('TIME')[1] while redis.call('TIME')[1] - from < 5 do end"
	expectMatch(t, app.Do("EVAL", slow, 1, "k").Text(), "^ERR")
	harness.Until(t, "the script is in the log", func() bool {
		return strings.Contains(string(s.admin.Do("SLOWLOG", "GET", -1)), slow)
	})
	if got, _ := s.logged(t, app, "app"); !slices.Contains(got, "EVAL "+slow+" 1 k") {
		t.Errorf("the log has %q", got)
	}
}

func TestASlowBitopAndAHotKeyAreFoundWithTheirClients(t *testing.T) {
	s := shared(t, harness.Redis88)
	report, counter, other := s.app(t, "report"), s.app(t, "counter"), s.near.Dial(t)
	other.Must("SETBIT", "a", 200_000_000, 1)
	other.Must("SETBIT", "b", 200_000_000, 1)
	s.logFrom(t, 1000)
	report.Must("BITOP", "OR", "c", "a", "b")
	if got, _ := s.logged(t, report, "report"); !slices.Contains(got, "BITOP OR c a b") {
		t.Errorf("the log has %q", got)
	}

	const hits = 20_000
	var noise []harness.Command
	for i := range hits / 2 {
		noise = append(noise, harness.Command{"GET", i})
	}
	other.Pipeline(append(noise, slices.Repeat([]harness.Command{{"GET", "hot"}}, hits/10)...)...)
	counter.Pipeline(slices.Repeat([]harness.Command{{"INCR", "hot"}}, hits)...)
	top := s.admin.Must("BITSPAN.TOP", 1).Texts()
	if len(top) != 2 {
		t.Fatalf("got %q", top)
	}
	sender := fmt.Sprintf("id=%d addr=%s name=counter user=default", counter.Must("CLIENT", "ID").Int(), counter.LocalAddr())
	place := `key=hot slot=6093 shard=\d node=` + s.OwnerOf(t, "hot").Addr()
	expectMatch(t, top[0], `^key commands=[12]\d{4} %s %s$`, place, sender)
	expectMatch(t, top[1], `^client commands=[12]\d{4} %s %s$`, sender, place)

	s.admin.Must("ACL", "SETUSER", "narrow", "on", ">secret", "~mine*", "+@all", "-monitor")
	defer s.admin.Must("ACL", "DELUSER", "narrow")
	other.Must("AUTH", "narrow", "secret")
	expectMatch(t, other.Do("BITSPAN.TOP").Text(), "^NOPERM")
	s.admin.Must("ACL", "SETUSER", "narrow", "+monitor")
	expectMatch(t, other.Must("BITSPAN.TOP", 1).Texts()[0], `key=\(hidden\) slot=6093`)
	expectMatch(t, other.Do("BITSPAN.TOP", "x").Text(), "from 1 to 100")
}

func TestLatencyIsMergedOverTheShards(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		cluster := harness.SharedCluster(t, engine)
		c := harness.StartProxy(t, cluster).Dial(t)
		c.Must("CONFIG", "RESETSTAT")
		c.Must("CONFIG", "SET", "latency-monitor-threshold", 1)
		var greatest int64
		for _, node := range cluster.Nodes {
			c.Must("EVAL", "for i = 1, 2e6 do end", 1, cluster.KeyOn(t, node, "slow"))
			c.Must("SETEX", cluster.KeyOn(t, node, "k"), 100, 1)
		}
		c.Must("CONFIG", "SET", "latency-monitor-threshold", 0)
		spike := func(c *harness.Client) (spikes []int64) {
			for _, event := range c.Must("LATENCY", "LATEST").Elems() {
				if fields := event.Elems(); fields[0].Text() == "command" {
					spikes = append(spikes, fields[3].Int())
				}
			}
			return spikes
		}
		for _, node := range cluster.Nodes {
			greatest = max(greatest, spike(harness.Dial(t, node.Addr()))[0])
		}
		if got := spike(c); !slices.Equal(got, []int64{greatest}) {
			t.Errorf("the greatest spikes are %v, want %d", got, greatest)
		}
		if !slices.ContainsFunc(c.Must("LATENCY", "HISTORY", "command").Elems(), func(r harness.Reply) bool { return r.Elems()[1].Int() == greatest }) {
			t.Errorf("the history lacks %d", greatest)
		}
		expectMatch(t, string(c.Must("LATENCY", "HISTOGRAM", "setex")), `(?s)^\*2\r\n\$5\r\nsetex\r\n\*4\r\n\$5\r\ncalls\r\n:3\r\n.*:3\r\n$`)
		expectMatch(t, c.Must("LATENCY", "GRAPH", "command").Text(), cluster.Nodes[2].Addr()+"\ncommand - high")
		c.Expect(harness.Int(1), "LATENCY", "RESET", "command")
		if got := spike(c); got != nil {
			t.Errorf("a reset left %v", got)
		}
	})
}

func TestMonitorShowsBothProxiesAsRedisWould(t *testing.T) {
	s := shared(t, harness.Redis88)
	oracle := harness.SharedOracle(t).Addr()
	script := func(monitor, one, other *harness.Client) (lines []string) {
		monitor.Expect(harness.OK, "MONITOR")
		one.Must("SET", "a", "\"quoted\"\r\n\xff")
		other.Must("BITOP", "OR", "c", "a", "b")
		one.Do("AUTH", "someone", "secret")
		other.Do("HELLO", 2, "AUTH", "someone", "secret")
		one.Must("CONFIG", "GET", "hz")
		other.Pipeline(harness.Command{"MULTI"}, harness.Command{"DEL", "a"}, harness.Command{"DISCARD"})
		other.Pipeline(harness.Command{"MULTI"}, harness.Command{"INCR", "n"}, harness.Command{"DEL", "c"}, harness.Command{"EXEC"})
		one.Must("ECHO", "end")
		addrs := strings.NewReplacer(one.LocalAddr().String(), "one", other.LocalAddr().String(), "other")
		for line := ""; !strings.HasSuffix(line, `"end"`); {
			reply := monitor.Receive()
			expectMatch(t, string(reply), `^\+\d{10}\.\d{6} \[0 `)
			_, line, _ = strings.Cut(addrs.Replace(reply.Text()), " ")
			lines = append(lines, line)
		}
		slices.Sort(lines) // the order between proxies is not exact
		return lines
	}
	monitor := s.near.Dial(t)
	want := script(harness.Dial(t, oracle), harness.Dial(t, oracle), harness.Dial(t, oracle))
	if got := script(monitor, s.near.Dial(t), s.far.Dial(t)); !slices.Equal(got, want) {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
	expectMatch(t, s.far.Dial(t).Must("CLIENT", "LIST").Text(), "addr=%s .* flags=O ", monitor.LocalAddr())

	// From here on the monitor reads nothing.
	writer, value := s.far.Dial(t), strings.Repeat("\x00", 60_000)
	harness.Until(t, "the slow monitor is closed", func() bool {
		writer.Pipeline(slices.Repeat([]harness.Command{{"SET", "large", value}}, 5)...)
		return !strings.Contains(s.admin.Must("CLIENT", "LIST").Text(), "addr="+monitor.LocalAddr().String()+" ")
	})
}

func TestClientsOfAnotherProxyAreListedUnblockedAndKilled(t *testing.T) {
	s := shared(t, harness.Redis88)
	waiter, idler, listener, nearListener := s.app(t, "waiter"), s.app(t, "idler"), s.app(t, "listener"), s.near.Dial(t)
	id := waiter.Must("CLIENT", "ID").Int()
	waiter.Send("BLPOP", "nothing", 0)
	harness.Until(t, "it is listed as blocked", func() bool { return strings.Contains(s.admin.Must("CLIENT", "LIST", "ID", id).Text(), "flags=b") })
	list := s.admin.Must("CLIENT", "LIST").Text()
	expectMatch(t, list, "addr=%s laddr=%s .*name=idler ", idler.LocalAddr(), s.far.Addr)
	expectMatch(t, list, "addr=%s laddr=%s ", s.admin.LocalAddr(), s.near.Addr)

	s.admin.Expect(harness.Int(1), "CLIENT", "UNBLOCK", id, "ERROR")
	expectMatch(t, waiter.Receive().Text(), "^UNBLOCKED")
	s.admin.Expect(harness.Int(0), "CLIENT", "UNBLOCK", id)
	listener.Must("SUBSCRIBE", "news")
	nearListener.Must("SUBSCRIBE", "news")
	s.admin.Expect(harness.Int(2), "CLIENT", "KILL", "TYPE", "pubsub")
	s.admin.Expect(harness.Int(1), "CLIENT", "KILL", "ID", id)
	s.admin.Expect(harness.OK, "CLIENT", "KILL", idler.LocalAddr().String())
	for _, c := range []*harness.Client{waiter, idler, listener, nearListener} {
		c.UntilClosed()
	}
	expectMatch(t, s.admin.Do("CLIENT", "KILL", "127.0.0.1:1").Text(), "^ERR No such client$")
}

func TestInvalidationsAreRedirectedToAnotherProxy(t *testing.T) {
	s := shared(t, harness.Redis88)
	target, reader := s.far.Dial(t), harness.DialProtocol(t, s.near.Addr, 3)
	id := target.Must("CLIENT", "ID").Int()
	target.Must("SUBSCRIBE", "__redis__:invalidate")
	expectMatch(t, reader.Do("CLIENT", "TRACKING", "ON", "REDIRECT", 1).Text(), "does not exist")
	reader.Must("CLIENT", "TRACKING", "ON", "REDIRECT", id)
	for _, key := range []string{"a", "b", "\xff"} {
		reader.Must("GET", key)
		s.admin.Must("SET", key, 1)
		if got, want := target.Receive(), harness.Array(harness.Bulk("message"), harness.Bulk("__redis__:invalidate"), harness.Array(harness.Bulk(key))); got != want {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
	s.admin.Must("CLIENT", "KILL", "ID", id)
	target.UntilClosed()
	reader.Must("GET", "a")
	s.admin.Must("SET", "a", 2)
	expectMatch(t, string(reader.Receive()), "tracking-redir-broken\r\n:%d", id)
	expectMatch(t, string(reader.Must("CLIENT", "TRACKINGINFO")), "broken_redirect")
}
