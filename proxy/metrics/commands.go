package metrics

import (
	"math/bits"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/bitspan/bitspan/planner"
)

// Each bucket is twice as wide as the one before, from 50 µs to 13 s.
const (
	firstBucket = 50 * time.Microsecond
	buckets     = 19
)

// Commands counts the commands of one event loop. Its fields are plain, so only
// that loop may touch it; a collector has the loop Add it to a sum.
type Commands struct {
	classes [planner.ClassCount]classCounts
}

type classCounts struct {
	received uint64
	// The sum is a float, since a Duration would overflow after 292 years of
	// waiting, which 10,000 blocked clients do in 11 days.
	nanoseconds float64
	took        [buckets + 1]uint64
}

// Received counts a command.
func (c *Commands) Received(class planner.Class) { c.classes[class].received++ }

// Answered records how long a command took.
func (c *Commands) Answered(class planner.Class, took time.Duration) {
	counts := &c.classes[class]
	counts.nanoseconds += float64(took)
	counts.took[min(bits.Len64(uint64(max(took-1, 0)/firstBucket)), buckets)]++
}

// Add adds another loop's counts.
func (c *Commands) Add(other *Commands) {
	for class := range c.classes {
		sum, more := &c.classes[class], &other.classes[class]
		sum.received += more.received
		sum.nanoseconds += more.nanoseconds
		for i, n := range more.took {
			sum.took[i] += n
		}
	}
}

// Collect reports the counts.
func (c *Commands) Collect(out chan<- prometheus.Metric) {
	for class, counts := range c.classes {
		label := planner.Class(class).String()
		out <- prometheus.MustNewConstMetric(commandsTotal, prometheus.CounterValue, float64(counts.received), label)

		var total uint64
		upTo := make(map[float64]uint64, buckets)
		for i, n := range counts.took {
			total += n
			if i < buckets {
				upTo[(firstBucket << i).Seconds()] = total
			}
		}
		out <- prometheus.MustNewConstHistogram(commandDuration, total, counts.nanoseconds/float64(time.Second), upTo, label)
	}
}
