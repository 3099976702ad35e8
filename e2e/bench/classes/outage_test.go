package classes

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

// BenchmarkOtherShards gives the rate of transactions on two shards while the third is out, as a share of their rate
// before. Ten further clients keep sending transactions that need the third.
func BenchmarkOtherShards(b *testing.B) {
	pause := func(b *testing.B, n *harness.Node) { harness.On(b, n, "CLIENT", "PAUSE", 60_000, "WRITE") }
	for name, fault := range map[string]func(*testing.B, *harness.Node){
		"frozen": func(_ *testing.B, n *harness.Node) { n.Freeze() },
		"dead":   func(_ *testing.B, n *harness.Node) { n.Kill() },
		"paused": pause,
	} {
		b.Run(name, func(b *testing.B) {
			cluster := harness.StartCluster(b, harness.Options{})
			proxies := []*harness.Proxy{harness.StartPlainProxy(b, cluster), harness.StartPlainProxy(b, cluster)}
			var tags [3]string
			for i := range tags {
				tags[i] = "{" + cluster.KeyOn(b, cluster.Nodes[i], "tag") + "}"
			}
			rounds := make([][][]trip, 50)
			for i := range rounds {
				rounds[i] = makeRounds(row{round: trips(fmt.Sprintf("MULTI; INCR %s<n>; DECR %s<n>; EXEC", tags[0], tags[1]))}, small, i)
			}
			others := newLoad(b, []string{proxies[0].Addr, proxies[1].Addr}, rounds)
			rate := func() float64 {
				count, took := others.run(b, 3*time.Second)
				return float64(count) / took.Seconds()
			}
			others.run(b, *duration)
			before := rate()

			fault(b, cluster.Nodes[2])
			var waiting sync.WaitGroup
			for i := range 10 {
				client := proxies[i%2].Dial(b)
				waiting.Go(func() {
					for err := error(nil); err == nil; {
						_, err = client.TryDo("MSET", fmt.Sprint(tags[0], "waiting", i), 1, fmt.Sprint(tags[2], "waiting", i), 1)
					}
				})
			}
			b.ReportMetric(rate()/before, "share")
			for _, proxy := range proxies {
				proxy.Kill()
			}
			waiting.Wait()
		})
	}
}
