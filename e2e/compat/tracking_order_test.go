package compat

import (
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestAnInvalidationComesBeforeAReplyThatShowsALaterWrite(t *testing.T) {
	const rounds = 100
	for _, mode := range []string{"ON", "ON BCAST PREFIX {a}data"} {
		for name, reads := range map[string][]command{
			"forwarded":   {{"GET", "{a}version"}},
			"split":       {{"MGET", "b", "{a}version"}},
			"planned":     {{"LCS", "{a}version", "all"}},
			"transaction": {{"MULTI"}, {"GET", "{a}version"}, {"EXEC"}},
			"pipelined":   {{"GET", "{a}version"}, {"GET", "{a}version"}, {"GET", "{a}data"}},
		} {
			t.Run(mode+"/"+name, func(t *testing.T) {
				s := harness.Shared(t, harness.Redis88)
				writer := harness.StartProxy(t, s.Cluster).Dial(t)
				writer.Must("MSET", "all", "XY", "{a}data", "old", "{a}version", "-")
				c := harness.DialProtocol(t, s.Proxy.Addr, 3)
				c.Must("CLIENT", "TRACKING", words(mode))
				for round := range rounds {
					version := []string{"X", "Y"}[round%2]
					ask(c, "GET", "{a}data")
					writer.SendRaw(string(harness.Encode(command{"SET", "{a}data", round}, command{"SET", "{a}version", version})))
					for heard, shown := false, false; !shown; {
						c.SendRaw(string(harness.Encode(reads...)))
						for replies := 0; replies < len(reads); {
							reply := c.Receive()
							if reply.Kind() == '>' {
								// A null stands for all keys. It can come late, for a slot that an earlier test has moved.
								heard = heard || reply == invalidation("{a}data") || reply.Elems()[1].IsNull()
								continue
							}
							replies++
							if elems := reply.Elems(); len(elems) > 0 {
								reply = elems[len(elems)-1]
							}
							if shown = shown || reply.Text() == version; shown && !heard {
								t.Fatalf("round %d: the client read the new version before it heard that the data had changed", round)
							}
						}
					}
					expect(t, writer.Receive(), harness.OK)
					expect(t, writer.Receive(), harness.OK)
				}
			})
		}
	}
}

// An invalidation that has passed replies must follow those that have its key too, or the client would keep them.
func TestAnInvalidationAlsoFollowsAReadThatItHasPassed(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	writer, c := s.Proxy.Dial(t), harness.DialProtocol(t, s.Proxy.Addr, 3)
	writer.Must("SET", "a", "old")
	c.Must("CLIENT", "TRACKING", "ON")
	c.Must("MGET", "a", "b")
	owner := s.Cluster.OwnerOf(t, "a")
	reads := harness.InfoInt(t, owner, "keyspace_hits")
	whileFrozen([]*harness.Node{s.Cluster.OwnerOf(t, "b")}, func() {
		c.SendRaw(string(harness.Encode(command{"GET", "b"}, command{"GET", "a"})))
		harness.Until(t, "a has been read", func() bool { return harness.InfoInt(t, owner, "keyspace_hits") > reads })
		writer.Must("SET", "a", "new")
	})
	for c.Receive() != harness.Bulk("old") {
	}
	expect(t, c.Do("PING"), invalidation("a"))
}
