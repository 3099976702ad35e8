package compat

import (
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestBroadcastClientsShareOneReadingOfTheirUsersPatterns(t *testing.T) {
	t.Parallel()
	cluster := harness.StartCluster(t, harness.Options{Shards: 1})
	proxy, direct := harness.StartProxy(t, cluster), harness.Dial(t, cluster.Nodes[0].Addr())
	direct.Must("ACL", "SETUSER", "cache", "on", ">secret", "+@all", "~a/*", "~[bc") // Redis ends the class with the pattern
	clients := make([]*harness.Client, 20)
	for i := range clients {
		clients[i] = harness.DialProtocol(t, proxy.Addr, 3)
		clients[i].Must("AUTH", "cache", "secret")
		clients[i].Must("CLIENT", "TRACKING", "ON", "BCAST")
	}
	direct.Must("CONFIG", "RESETSTAT")
	began := time.Now()
	for _, key := range words("hidden a/b/c d c") {
		direct.Must("SET", key, 1)
	}
	for _, c := range clients {
		for _, key := range words("a/b/c c") {
			expect(t, c.Receive(), push(harness.Array(harness.Bulk("invalidate"), bulks(key))))
		}
	}
	direct.Must("ACL", "SETUSER", "cache", "~d")
	for _, c := range clients {
		expect(t, c.Receive(), push(harness.Array(harness.Bulk("invalidate"), "_\r\n")))
	}
	calls, _, _ := strings.Cut(strings.TrimPrefix(infoField(direct, "commandstats", "cmdstat_acl|getuser"), "calls="), ",")
	if got, most := harness.Bulk(calls).Int(), int64(time.Since(began).Seconds())+2; got < 1 || got > most {
		t.Errorf("the ACL was read %d times, want 1 to %d", got, most)
	}
}
