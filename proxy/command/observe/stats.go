package observe

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/metrics/activity"
	"github.com/bitspan/bitspan/proxy/nodes/peers"
)

// Stats has the statistics that INFO shows in place of the nodes', which would count the steps of plans.
type Stats struct {
	log *activity.Log
	// topic's question says whether to reset them first.
	topic *peers.Topic[bool, Totals]
}

// Totals is what some proxies' clients have sent, by command, and the errors that they have got, by code.
type Totals struct {
	Commands map[string]activity.Counts
	Errors   map[string]int64
}

// NewStats also answers the other proxies' questions about this one's log.
func NewStats(network *peers.Network, log *activity.Log) *Stats {
	return &Stats{log, peers.NewTopic(network, "stats", func(_ context.Context, reset bool) (Totals, error) {
		if reset {
			log.ResetCounts()
		}
		return Totals{log.Counts(), log.Errors()}, nil
	})}
}

// Reset starts the statistics of all proxies from zero.
func (s *Stats) Reset(run *engine.Run) error {
	_, err := askAll(run, s.topic, true)
	return onlySome(err)
}

// OwnErrors gives only this proxy's errors, and waits for nobody.
func (s *Stats) OwnErrors() Totals { return Totals{Errors: s.log.Errors()} }

// Sum adds up the statistics of all proxies.
func (s *Stats) Sum(run *engine.Run) (Totals, error) {
	answers, err := askAll(run, s.topic, false)
	sum := Totals{map[string]activity.Counts{}, map[string]int64{}}
	for _, answer := range answers {
		for name, counts := range answer.Commands {
			sum.Commands[name] = sum.Commands[name].Plus(counts)
		}
		for code, count := range answer.Errors {
			sum.Errors[code] += count
		}
	}
	return sum, err
}

// CommandFields gives the names and values of INFO commandstats in turn.
func (t Totals) CommandFields() (fields []any) {
	for _, name := range slices.Sorted(maps.Keys(t.Commands)) {
		// A command that was under way at a reset has an end and no start.
		if c, usec := t.Commands[name], t.Commands[name].Nanoseconds/1000; c.Calls > 0 || c.Rejected+c.Failed > 0 {
			fields = append(fields, "cmdstat_"+name, fmt.Sprintf("calls=%d,usec=%.0f,usec_per_call=%.2f,rejected_calls=%d,failed_calls=%d",
				max(c.Calls, 0), usec, usec/float64(max(c.Calls, 1)), c.Rejected, c.Failed))
		}
	}
	return fields
}

// ErrorFields gives the names and values of INFO errorstats in turn.
func (t Totals) ErrorFields() (fields []any) {
	for _, code := range slices.Sorted(maps.Keys(t.Errors)) {
		fields = append(fields, "errorstat_"+code, fmt.Sprint("count=", t.Errors[code]))
	}
	return fields
}

// ErrorCount is the number of error replies.
func (t Totals) ErrorCount() (sum int64) {
	for _, count := range t.Errors {
		sum += count
	}
	return sum
}
