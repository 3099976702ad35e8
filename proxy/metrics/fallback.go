package metrics

import "github.com/prometheus/client_golang/prometheus"

// Fallback is the reason that a primary serves a read which the policy would
// give to a replica. Of those found before sending, a later one is a nearer miss.
type Fallback uint8

// The reasons. Text describes each.
const (
	NoFallback Fallback = iota
	FallbackNoReplica
	FallbackLag
	FallbackTopology
	FallbackRecentWrite
	FallbackReplicaError
	FallbackMiss
)

var fallbacks = [...]struct{ label, text string }{
	NoFallback:           {"", "the policy reads from primaries"},
	FallbackNoReplica:    {"no_replica", "no replica is known to be up and in step"},
	FallbackLag:          {"lag", "the replicas lag by more than maxLag"},
	FallbackTopology:     {"topology", "the shard has not been sampled since its slots or the policy changed"},
	FallbackRecentWrite:  {"recent_write", "no replica is known to have this proxy's last write of the keys"},
	FallbackReplicaError: {"replica_error", "the replica failed or redirected"},
	FallbackMiss:         {"miss", "the replica lacks a key, which may be moving"},
}

var fallbackCounters = func() (each [len(fallbacks)]prometheus.Counter) {
	vec := counters("bitspan_read_fallbacks_total", "Reads that a primary served in place of a replica.", "reason")
	for f := FallbackNoReplica; int(f) < len(each); f++ {
		each[f] = vec.WithLabelValues(fallbacks[f].label)
	}
	return each
}()

// Count counts one read. It does not allocate.
func (f Fallback) Count() { fallbackCounters[f].Inc() }

// Text gives the reason in words.
func (f Fallback) Text() string { return fallbacks[f].text }
