package faults

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

// storeOnEachNode stores keys that survive a restart, each with its name as its value.
func storeOnEachNode(t *testing.T, c *harness.Cluster, client *harness.Client) []string {
	t.Helper()
	keys := tagsOn(t, c, c.Nodes...)
	for _, key := range keys {
		client.Must("SET", key, key)
	}
	c.Each(t, "SAVE")
	return keys
}

func expectServed(client *harness.Client, keys []string) {
	for _, key := range keys {
		client.Expect(harness.Bulk(key), "GET", key)
	}
	client.Expect(harness.Int(len(keys)), "DBSIZE")
	client.Must("BITOP", "OR", keys[0], keys)
}

func TestNodeIsFoundAtItsNewAddress(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.Options{})
	client := harness.StartProxy(t, c).Dial(t)
	keys := storeOnEachNode(t, c, client)
	must(t, c.Nodes[0].RestartOnHost(t.Context(), "127.0.0.3"))
	c.Settle(t)
	expectServed(client, keys)
}

func TestClusterIsFoundAgainBehindTheSeedsName(t *testing.T) {
	t.Parallel()
	const name = "nodes.bitspan.test"
	c := harness.StartCluster(t, harness.Options{})
	dir := t.TempDir()
	publish := func(hosts ...string) {
		lines := strings.Join(hosts, " "+name+"\n") + " " + name + "\n"
		must(t, os.WriteFile(filepath.Join(dir, "next"), []byte(lines), 0o600))
		must(t, os.Rename(filepath.Join(dir, "next"), filepath.Join(dir, "hosts")))
	}
	publish("127.0.0.1")
	client := harness.StartProxyWith(t, harness.ProxyOptions{
		Seeds: fmt.Sprintf("%s:%d", name, c.Nodes[2].Port()),
		Flags: []string{"--timeout", "1m"},
		// Go's resolver then reads this test's file in place of /etc/hosts.
		Binary: harness.Build(t, "hosts", "-ldflags=-X net.hostsFilePath=hosts"),
		Dir:    dir,
		Env:    []string{"GODEBUG=netdns=go"},
	}).Dial(t)
	keys := storeOnEachNode(t, c, client)

	// Only the last of these answers on the seed's port.
	hosts := []string{"127.0.0.3", "127.0.0.4", "127.0.0.5"}
	publish(hosts...)
	for _, n := range c.Nodes {
		n.Kill()
	}
	for i, n := range c.Nodes {
		must(t, n.RestartOnHost(t.Context(), hosts[i]))
	}
	must(t, c.Introduce(t.Context()))
	c.Settle(t)
	expectServed(client, keys)
}

func TestRedirectsAreFollowedHoweverTheyNameTheNode(t *testing.T) {
	c := harness.StartCluster(t, harness.Options{})
	// Each new naming has the proxy join every node again, which takes seconds under the race detector.
	p := harness.StartProxy(t, c, "--timeout", "1m")
	tags := tagsOn(t, c, c.Nodes[0], c.Nodes[1], c.Nodes[2], c.Nodes[0])
	w := startWorkload(t, p, 16, newSequence(1, tags...), newParity(2, [4]string(tags)))
	for _, naming := range []func(){
		func() { c.Each(t, "CONFIG", "SET", "cluster-preferred-endpoint-type", "hostname") }, // "?", while none is announced
		func() { c.AnnounceHostname(t, "localhost") },
		func() { c.Each(t, "CONFIG", "SET", "cluster-preferred-endpoint-type", "unknown-endpoint") },
	} {
		naming()
		moveAbout(t, c, w, c.MoveSlot, 1, tags[0], tags[3])
	}
	w.finish()
}

func TestProxyStartedBeforeItsClusterBecomesReady(t *testing.T) {
	t.Parallel()
	c := harness.StartCluster(t, harness.Options{})
	for _, n := range c.Nodes {
		n.Kill()
	}
	options := c.ProxyOptions("--timeout", "1m")
	options.Unready = true
	p := harness.StartProxyWith(t, options)
	harness.Until(t, "the proxy is alive", func() bool {
		status, _ := p.Get("/healthz")
		return status == http.StatusOK
	})
	if status, body := p.Get("/readyz"); status != http.StatusServiceUnavailable {
		t.Errorf("/readyz without a cluster: %d %s", status, body)
	}
	early := p.Dial(t)
	early.Send("INCR", "counter")

	for _, n := range c.Nodes {
		must(t, n.Restart(t.Context()))
	}
	p.AwaitReady(t)
	if got := early.Receive(); got != harness.Int(1) {
		t.Errorf("the command that waited for the cluster: %v", got)
	}
}
