package hold

import (
	"cmp"
	"fmt"
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/bitspan/bitspan/proxy/hold/protocol"
	"github.com/bitspan/bitspan/proxy/metrics"
)

// listedHolds is how many holds BITSPAN.STATUS shows.
const listedHolds = 5

var (
	waits = promauto.NewHistogram(prometheus.HistogramOpts{
		Name: "bitspan_hold_wait_seconds", Help: "Waits of commands for their keys: for the other proxies' agreement, or for a hold's end.",
		Buckets: prometheus.ExponentialBuckets(0.00025, 4, 9),
	})

	holdsDesc   = prometheus.NewDesc("bitspan_holds", "Holds that keep commands back in this proxy.", []string{"owner"}, nil)
	oldestDesc  = prometheus.NewDesc("bitspan_hold_oldest_seconds", "Age of the oldest hold that is in force.", nil, nil)
	proxiesDesc = prometheus.NewDesc("bitspan_proxies", "Proxies of the cluster that this one knows of, with itself.", nil, nil)
	cutOffsDesc = prometheus.NewDesc("bitspan_cutoffs_total", "Silent proxies whose links this one has killed.", nil, nil)
	recoveries  = prometheus.NewDesc("bitspan_recoveries_total", "Interrupted transactions that this proxy has settled.", []string{"result"}, nil)
)

// Collect reads the holds' metrics.
func (m *Manager) Collect(out chan<- prometheus.Metric) {
	m.mu.Lock()
	holds, peers, counts := m.machine.Holds(), m.machine.Peers(), m.machine.Counts
	m.mu.Unlock()
	byOwner, oldest := map[string]float64{"self": 0, "peer": 0, "none": 0}, time.Duration(0)
	for _, h := range holds {
		byOwner[cmp.Or(map[uint64]string{0: "none", m.id: "self"}[h.Proxy], "peer")]++
		if h.Granted {
			oldest = max(oldest, h.Age)
		}
	}
	for owner, count := range byOwner {
		out <- metrics.Gauge(holdsDesc, count, owner)
	}
	out <- metrics.Gauge(oldestDesc, oldest.Seconds())
	out <- metrics.Gauge(proxiesDesc, float64(1+len(peers)))
	out <- prometheus.MustNewConstMetric(cutOffsDesc, prometheus.CounterValue, float64(counts.CutOffs))
	out <- prometheus.MustNewConstMetric(recoveries, prometheus.CounterValue, float64(counts.Finished), "finished")
	out <- prometheus.MustNewConstMetric(recoveries, prometheus.CounterValue, float64(counts.Dropped), "dropped")
}

// Status gives the lines of BITSPAN.STATUS on the proxies and the oldest holds. They name slots, and no keys.
func (m *Manager) Status() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	name := func(id uint64) string { return strconv.FormatUint(id, 36) }
	lines := []string{fmt.Sprintf("member %s host=%s self", name(m.id), cmp.Or(m.driver.addrs[m.id], "?"))}
	for _, id := range m.machine.Peers() {
		lines = append(lines, fmt.Sprintf("member %s host=%s", name(id), cmp.Or(m.driver.addrs[id], "?")))
	}
	holds := m.machine.Holds()
	for _, h := range holds[:min(len(holds), listedHolds)] {
		owner, state, slot := name(h.Proxy), "waiting", strconv.Itoa(int(h.First.Slot))
		if h.Proxy == 0 {
			owner, state = "none", "recovering"
		} else if h.Granted {
			state = "granted"
		}
		if h.First.Scope == Keyspace {
			slot = "all"
		}
		lines = append(lines, fmt.Sprintf("hold member=%s state=%s age=%v claims=%d slot=%s", owner, state, h.Age.Round(time.Millisecond), h.Claims, slot))
	}
	return lines
}

func (d *driver) log(counts protocol.Counts) {
	if counts.CutOffs != d.logged.CutOffs {
		d.config.Logger.Warn("cutting off a proxy that does not answer", "silence", protocol.CutOffAfter)
	}
	if finished := counts.Finished - d.logged.Finished; finished > 0 {
		d.config.Logger.Info("finishing interrupted transactions", "count", finished)
	}
	d.logged = counts
}
