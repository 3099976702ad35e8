package bitop

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

func (g generator) uuids(n int) []string {
	all := make([]string, n)
	for i := range all {
		a, b := g.Uint64(), g.Uint64()
		all[i] = fmt.Sprintf("%08x-%04x-%04x-%04x-%012x", a>>32, a>>16&0xffff, a&0xffff, b>>48, b&(1<<48-1))
	}
	return all
}

// listed pages through a bitmap's members, and sorts them. It leaves out offsets that have none.
func listed(c *harness.Client, key, ids string) (members []string) {
	for cursor := int64(0); ; {
		reply := c.Must("BITSPAN.SCAN", key, cursor, "COUNT", 20_000, "IDS", ids).Elems()
		for _, member := range reply[1].Elems() {
			if !member.IsNull() {
				members = append(members, member.Text())
			}
		}
		if cursor = reply[0].Int(); cursor == 0 {
			slices.Sort(members)
			return members
		}
	}
}

func sorted(members []string) []string { return slices.Sorted(slices.Values(members)) }

func TestMembersBehaveAsInASet(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, w := sharedTwins(t, engine)
		g := newGenerator(22)
		all := slices.Concat(g.uuids(300), oddKeys, []string{"0", "007", "-1", "18446744073709551615", "\xfe", "\xff0123456789abcdef", strings.Repeat("long", 999)})
		all = append(all, strings.ToUpper(all[0]))
		w.proxy.Expect(ints(0), "BITSPAN.HAS", "a", "users", "nobody")
		w.proxy.Expect(harness.Int(0), "BITSPAN.DROPIDS", "users")
		if keys := s.Cluster.Keys(t); len(keys) > 0 {
			t.Fatalf("a read has made %q", keys)
		}
		for range 300 {
			var through, native []command
			for range 1 + g.IntN(3) {
				key, members := pick(g, "a", "b", "users"), make([]string, pick(g, 1, 1, 3, 40))
				for i := range members {
					members[i] = pick(g, all...)
				}
				verb := g.IntN(3)
				through = append(through, command{[]string{"BITSPAN.ADD", "BITSPAN.REM", "BITSPAN.HAS"}[verb], key, "users", members})
				native = append(native, command{[]string{"SADD", "SREM", "SMISMEMBER"}[verb], key, members})
			}
			if g.IntN(2) == 0 {
				through, native = slices.Concat([]command{{"MULTI"}}, through, []command{{"EXEC"}}), slices.Concat([]command{{"MULTI"}}, native, []command{{"EXEC"}})
			}
			if got, want := w.proxy.Pipeline(through...), w.oracle.Pipeline(native...); !slices.Equal(got, want) {
				t.Fatalf("%.40q gave %v, and Sets %v", through, got, want)
			}
		}
		if got, want := listed(w.proxy, "a", "users"), sorted(w.oracle.Must("SMEMBERS", "a").Texts()); !slices.Equal(got, want) {
			t.Errorf("the members are %.40q, and not %.40q", got, want)
		}
		both := w.proxy.Must("BITSPAN.QUERY", 2, "a", "b", "SCAN", "$1 AND $2", 0, 1000, "IDS", "users").Elems()[0].Elems()[1]
		if want := w.oracle.Must("SINTER", "a", "b").Sorted(); both.Sorted() != want {
			t.Errorf("in both are %v, and not %v", both, want)
		}
		w.do("RPUSH", "list", "x")
		for _, name := range []string{"BITSPAN.ADD", "BITSPAN.REM", "BITSPAN.HAS"} {
			w.proxy.Expect(w.oracle.Do("GETBIT", "list", 0), name, "list", "users", name)
		}
		w.proxy.Expect(harness.Int(1), "BITSPAN.DROPIDS", "users")
		w.do("DEL", "a", "b", "users")
		w.sameKeys(s.Cluster)
	})
}

// addAtOnce has two proxies add the same UUIDs, in different batches.
func addAtOnce(t *testing.T, s *harness.Stack, proxies []*harness.Proxy, count int) {
	members, c := newGenerator(23).uuids(count), proxies[0].Dial(t)
	var (
		adders sync.WaitGroup
		added  [2]int64
	)
	for i, p := range proxies {
		client := p.Dial(t)
		adders.Go(func() {
			for batch := range slices.Chunk(members, 5000-i*3000) {
				reply, err := client.TryDo("BITSPAN.ADD", "all", "users", batch)
				if added[i] += reply.Int(); err != nil || reply.IsError() {
					t.Errorf("got %v, %v", reply, err)
				}
			}
		})
	}
	adders.Wait()
	if bits := c.Must("BITCOUNT", "all").Int(); bits != int64(count) || added[0]+added[1] != bits {
		t.Errorf("%d bits are set, and the replies add up to %v", bits, added)
	}
	if !slices.Equal(listed(c, "all", "users"), sorted(members)) {
		t.Error("the list is not that of the members")
	}
	if room := 8 * c.Must("STRLEN", "all").Int(); 10*int64(count) < 9*room {
		t.Errorf("%d members take %d offsets", count, room)
	}
	s.Cluster.Flush(t)
}

func TestTwoProxiesGiveEachMemberOneOffset(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	addAtOnce(t, s, []*harness.Proxy{s.Proxy, harness.StartProxy(t, s.Cluster)}, 40_000)
}

func TestNoOffsetIsGivenAgainAfterACrashThatLosesEntries(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{Replicas: 1})
	client, members := harness.StartProxy(t, c).Dial(t), newGenerator(24).uuids(24_000)
	primary := c.OtherPrimary(t, c.OwnerOf(t, "all"))
	replica, owners := c.Replicas(t, primary)[0], map[harness.Reply]string{}
	add := func(members []string) {
		t.Helper()
		client.Must("BITSPAN.ADD", "all", "users", members)
		for i, offset := range client.Must("BITSPAN.OFFSETS", "users", members).Elems() {
			if owner, given := owners[offset]; given && owner != members[i] {
				t.Fatalf("offset %v has gone to %s and to %s", offset, owner, members[i])
			}
			owners[offset] = members[i]
		}
	}
	add(members[:2000])
	c.AwaitReplicas(t)
	harness.On(t, replica, "CONFIG", "SET", "masteruser", "nobody", "masterauth", "wrong")
	harness.On(t, primary, "CLIENT", "KILL", "TYPE", "replica")
	add(members[2000:20_000])
	primary.Kill()
	harness.On(t, replica, "CLUSTER", "FAILOVER", "TAKEOVER")

	add(members[20_000:])
	survivors := len(listed(client, "all", "users"))
	if survivors >= len(members) || survivors < len(members)/2 {
		t.Fatalf("%d of %d entries have survived", survivors, len(members))
	}
	add(members)
	if !slices.Equal(listed(client, "all", "users"), sorted(members)) {
		t.Error("the list is not that of the members")
	}
}

func TestADictionaryThatHasLostAPartGivesNoWrongAnswer(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c, members := s.Proxy.Dial(t), newGenerator(25).uuids(200)
	has, add, scan := command{"BITSPAN.HAS", "a", "users", members}, command{"BITSPAN.ADD", "a", "users", members}, command{"BITSPAN.SCAN", "a", 0, "IDS", "users"}
	for _, loss := range []struct {
		pattern string
		most    int
		failing []command
	}{
		{"*:ids:b*", 1, []command{has, add}}, {"*:ids:c*", 1, []command{scan, add}}, {"*:ids:h*", 1, []command{has, add, scan}},
		{"*:ids:h*", 32, []command{has, add, scan}},
	} {
		c.Expect(harness.Int(len(members)), add...)
		c.Must("DEL", c.Must("KEYS", loss.pattern).Texts()[:loss.most])
		for _, words := range loss.failing {
			if reply := c.Do(words...); !reply.HasError("ERR the dictionary users has lost a part") {
				t.Errorf("without %d of %s, %s gave %v", loss.most, loss.pattern, words[0], reply)
			}
		}
		c.Expect(harness.Int(1), "BITSPAN.DROPIDS", "users")
		c.Must("DEL", "a")
	}
}

func TestNoEntryOutlivesItsDictionary(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	c, other := s.Proxy.Dial(t), harness.StartProxy(t, s.Cluster).Dial(t)
	for _, remove := range []command{{"BITSPAN.DROPIDS", "users"}, {"FLUSHALL"}} {
		c.Must("BITSPAN.ADD", "a", "users", "ann")
		offset := c.Must("BITSPAN.OFFSETS", "users", "ann").Elems()[0].Int()
		other.Must(remove...)
		c.Must("SETBIT", "a", offset, 1)
		c.Expect(ints(0), "BITSPAN.HAS", "a", "users", "ann")
		if reply := c.Do("BITSPAN.SCAN", "a", 0, "IDS", "users"); !reply.HasError("ERR no such dictionary") {
			t.Errorf("the scan gave %v", reply)
		}
	}
	replies := c.Pipeline(command{"MULTI"}, command{"BITSPAN.ADD", "b", "users", "ann"}, command{"BITSPAN.DROPIDS", "users"},
		command{"BITSPAN.HAS", "b", "users", "ann"}, command{"BITSPAN.ADD", "c", "users", "bob"}, command{"BITSPAN.SCAN", "c", 0, "IDS", "users"}, command{"EXEC"})
	want := harness.Array(harness.Int(1), harness.Int(1), ints(0), harness.Int(1), harness.Array(harness.Int(0), harness.Array(harness.Bulk("bob"))))
	if got := replies[len(replies)-1]; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAFlushLeavesNoHalfOfADictionary(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	adder, flusher, members := s.Proxy.Dial(t), harness.StartProxy(t, s.Cluster).Dial(t), newGenerator(26)
	for round := range 100 {
		add := command{"BITSPAN.ADD", "a", "users", members.uuids(100)}
		adder.Send(add...)
		flusher.Must("FLUSHALL")
		if reply := adder.Receive(); reply != harness.Int(100) {
			t.Fatalf("round %d: beside the flush, BITSPAN.ADD gave %v", round, reply)
		}
		if count := adder.Must("BITCOUNT", "a").Int(); count != 0 && count != 100 {
			t.Fatalf("round %d: %d of 100 members are left", round, count)
		} else if reply := adder.Do(add...); reply != harness.Int(100-count) {
			t.Fatalf("round %d: with %d members there, adding them again gave %v", round, count, reply)
		}
	}
}

func TestADictionaryStaysRightWhileItsSlotsMove(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s := harness.Shared(t, engine)
		c, member := s.Proxy.Dial(t), func(n int) []string { return names(fmt.Sprint(n, ":"), 1+n%2*30) }
		c.Must("BITSPAN.OFFSETS", "users", names("early", 3000))
		stop := meanwhile(t, s.Proxy.Dial(t), func(n int) command { return command{"BITSPAN.ADD", "a", "users", member(n)} })
		for _, head := range c.Must("KEYS", "*:ids:h*").Texts()[:4] {
			s.Cluster.MoveSlot(t, slotmap.Slot(head), s.Cluster.OtherPrimary(t, s.Cluster.OwnerOf(t, head)))
		}
		var want []string
		for n := range stop() {
			want = append(want, member(n)...)
		}
		if got := listed(c, "a", "users"); len(want) == 0 || !slices.Equal(got, sorted(want)) {
			t.Errorf("%d members are listed, and %d were added", len(got), len(want))
		}
	})
}

func TestTheACLJudgesADictionaryByItsName(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	admin, c := s.Proxy.Dial(t), s.Proxy.Dial(t)
	admin.Must("BITSPAN.ADD", "open:a", "readable", "ann")
	admin.Must("BITSPAN.ADD", "open:b", "secret", "ann")
	admin.Must("ACL", "SETUSER", "analyst", "on", ">pw", "+@bitmap", "+@connection", "~open:*", "%R~readable")
	defer admin.Must("ACL", "DELUSER", "analyst")
	c.Must("AUTH", "analyst", "pw")
	before := admin.Must("DBSIZE")
	for _, words := range []command{
		{"BITSPAN.ADD", "open:a", "readable", "bob"}, {"BITSPAN.ADD", "closed", "open:ids", names("m", 20)}, {"BITSPAN.OFFSETS", "readable", "bob"},
		{"BITSPAN.HAS", "open:b", "secret", "ann"}, {"BITSPAN.REM", "open:b", "secret", "ann"}, {"BITSPAN.DROPIDS", "open:ids"},
		{"BITSPAN.SCAN", "open:b", 0, "IDS", "readable", "IDS", "secret"}, {"BITSPAN.QUERY", 1, "open:b", "SCAN", "$1", 0, 9, "IDS", "secret"},
		{"BITSPAN.QUERY", 2, "open:a", "closed", "COUNT", "$1"}, {"BITSPAN.QUERY", 1, "open:a", "COUNT", "$1", "STORE", "readable", "$1"},
	} {
		for _, words := range []command{words, append(command{"BITSPAN.EXPLAIN"}, words...)} {
			if reply := c.Do(words...); !reply.HasError("NOPERM") {
				t.Errorf("%q gave %v", words, reply)
			}
		}
	}
	c.Must("BITSPAN.EXPLAIN", "BITSPAN.ADD", "open:a", "open:ids", "bob")
	admin.Expect(before, "DBSIZE")
	c.Expect(ints(1), "BITSPAN.HAS", "open:a", "readable", "ann")
	c.Expect(harness.Int(1), "BITSPAN.REM", "open:a", "readable", "ann")
	c.Expect(harness.Int(1), "BITSPAN.ADD", "open:c", "open:ids", "bob")
	c.Must("BITSPAN.QUERY", 1, "open:c", "STORE", "open:d", "$1", "SCAN", "$1", 0, 9, "IDS", "open:ids")
}
