package observe

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/metrics/activity"
	"github.com/bitspan/bitspan/proxy/nodes/peers"
)

// The parts of the nodes' INFO that are replaced.
const commandsHeading, errorsHeading, errorTotal = "# Commandstats\r\n", "# Errorstats\r\n", "\ntotal_error_replies:"

// stats is what some proxies' clients have sent, by command, and the errors that they have got, by code.
type stats struct {
	Commands map[string]activity.Counts
	Errors   map[string]int64
}

func extendStats(handlers map[string]engine.Handler, config Config) {
	topic := peers.NewTopic(config.Network, "stats", func(_ context.Context, reset bool) (stats, error) {
		if reset {
			config.Log.ResetCounts()
		}
		return stats{config.Log.Counts(), config.Log.Errors()}, nil
	})
	info, resetNodes := handlers["info"], handlers["config|resetstat"]
	handlers["config|resetstat"] = func(run *engine.Run, call *client.Call) ([]byte, error) {
		reply, err := resetNodes(run, call)
		if err != nil {
			return nil, err
		}
		_, err = askAll(run, topic, true)
		return reply, onlySome(err)
	}
	handlers["info"] = func(run *engine.Run, call *client.Call) ([]byte, error) {
		reply, err := info(run, call)
		if err != nil || resp.Value(reply).Err() != nil {
			return reply, err
		}
		text, total := resp.Value(reply).Text(), stats{Errors: config.Log.Errors()}
		// Clients send a plain INFO when they connect, which must not depend on other proxies.
		if len(call.Args) > 1 && (strings.Contains(text, commandsHeading) || strings.Contains(text, errorsHeading) || strings.Contains(text, errorTotal)) {
			answers, err := askAll(run, topic, false)
			if err != nil {
				return nil, err
			}
			total = sum(answers)
		}
		return call.Login.Proto.AppendVerbatim(nil, total.insert(text)), nil
	}
}

func sum(answers map[uint64]stats) stats {
	total := stats{map[string]activity.Counts{}, map[string]int64{}}
	for _, answer := range answers {
		for name, counts := range answer.Commands {
			total.Commands[name] = total.Commands[name].Plus(counts)
		}
		for code, count := range answer.Errors {
			total.Errors[code] += count
		}
	}
	return total
}

// insert puts the statistics in the place of the nodes', where an INFO has them.
func (s stats) insert(info string) string {
	var commands, errors strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s.Commands)) {
		// A command that was under way at a reset has an end and no start.
		if c, usec := s.Commands[name], s.Commands[name].Nanoseconds/1000; c.Calls > 0 || c.Rejected+c.Failed > 0 {
			fmt.Fprintf(&commands, "cmdstat_%s:calls=%d,usec=%.0f,usec_per_call=%.2f,rejected_calls=%d,failed_calls=%d\r\n",
				name, max(c.Calls, 0), usec, usec/float64(max(c.Calls, 1)), c.Rejected, c.Failed)
		}
	}
	var total int64
	for _, code := range slices.Sorted(maps.Keys(s.Errors)) {
		total += s.Errors[code]
		fmt.Fprintf(&errors, "errorstat_%s:count=%d\r\n", code, s.Errors[code])
	}
	if before, rest, found := strings.Cut(info, errorTotal); found {
		info = fmt.Sprint(before, errorTotal, total, strings.TrimLeft(rest, "0123456789"))
	}
	info = replaceLines(info, commandsHeading, "cmdstat_", commands.String())
	return replaceLines(info, errorsHeading, "errorstat_", errors.String())
}

// replaceLines replaces the lines with a prefix that follow a heading.
func replaceLines(info, heading, prefix, lines string) string {
	before, rest, found := strings.Cut(info, heading)
	if !found {
		return info
	}
	for strings.HasPrefix(rest, prefix) {
		_, rest, _ = strings.Cut(rest, "\n")
	}
	return before + heading + lines + rest
}
