package observe

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
)

var latencyHandlers = map[string]engine.Handler{
	"latency|latest": onPrimaries(latest), "latency|history": onPrimaries(history), "latency|histogram": onPrimaries(histogram),
	"latency|doctor": reports, "latency|graph": reports, "latency|reset": resetLatency,
}

// onPrimaries makes the handler that merges the elements of all primaries' replies.
func onPrimaries(merge func([]resp.Value) any) engine.Handler {
	return func(run *engine.Run, call *client.Call) ([]byte, error) {
		replies, err := nodes.Replies(run.Broadcast(call.To(nodes.AllPrimaries)))
		var elems []resp.Value
		for _, reply := range replies {
			elems = append(elems, reply.Elems()...)
		}
		return call.Login.Proto.Encode(merge(elems)), err
	}
}

// latest gives each event's last spike, and its greatest. Valkey adds a sum and a count.
func latest(events []resp.Value) any {
	const name, at, last, greatest = 0, 1, 2, 3
	merged := map[string][]resp.Value{}
	for _, event := range events {
		fields := event.Elems()
		if other := merged[fields[name].Text()]; other != nil {
			if cmp.Or(cmp.Compare(other[at].Int(), fields[at].Int()), cmp.Compare(other[last].Int(), fields[last].Int())) > 0 {
				fields[at], fields[last] = other[at], other[last]
			}
			fields[greatest] = resp.AppendInt(nil, max(fields[greatest].Int(), other[greatest].Int()))
			for i := greatest + 1; i < min(len(fields), len(other)); i++ {
				fields[i] = resp.AppendInt(nil, fields[i].Int()+other[i].Int())
			}
		}
		merged[fields[name].Text()] = fields
	}
	var reply []any
	for _, event := range slices.Sorted(maps.Keys(merged)) {
		reply = append(reply, merged[event])
	}
	return reply
}

// history keeps the greatest spike of each second, as a node does.
func history(samples []resp.Value) any {
	spikes := map[int64]int64{}
	for _, sample := range samples {
		fields := sample.Elems()
		spikes[fields[0].Int()] = max(spikes[fields[0].Int()], fields[1].Int())
	}
	var reply []any
	for _, at := range slices.Sorted(maps.Keys(spikes)) {
		reply = append(reply, []any{at, spikes[at]})
	}
	return reply
}

// histogram takes names and their histograms in turn. Those are cumulative, and leave out buckets that add nothing.
func histogram(elems []resp.Value) any {
	calls, buckets := map[string]int64{}, map[string]map[int64]int64{}
	for pair := range slices.Chunk(elems, 2) {
		name := pair[0].Text()
		calls[name] += pair[1].Field("calls").Int()
		if buckets[name] == nil {
			buckets[name] = map[int64]int64{}
		}
		var below int64
		for bucket := range slices.Chunk(pair[1].Field("histogram_usec").Elems(), 2) {
			buckets[name][bucket[0].Int()] += bucket[1].Int() - below
			below = bucket[1].Int()
		}
	}
	var reply resp.Pairs
	for _, name := range slices.Sorted(maps.Keys(calls)) {
		cumulative, sum := resp.Pairs{}, int64(0)
		for _, bound := range slices.Sorted(maps.Keys(buckets[name])) {
			sum += buckets[name][bound]
			cumulative = append(cumulative, bound, sum)
		}
		reply = append(reply, name, resp.Pairs{"calls", calls[name], "histogram_usec", cumulative})
	}
	return reply
}

// reports gives each primary's text under its address. One that has no samples for a graph refuses, and is left out.
func reports(run *engine.Run, call *client.Call) ([]byte, error) {
	answers, err := run.Broadcast(call.To(nodes.AllPrimaries))
	if err != nil {
		return nil, err
	}
	var texts []string
	for _, answer := range answers {
		if reply := answer.Replies[0]; reply.Err() == nil {
			texts = append(texts, fmt.Sprintf("# %s\n%s", answer.Node.Addr, reply.Text()))
		}
	}
	if texts == nil {
		return nil, answers.Err()
	}
	return call.Login.Proto.AppendVerbatim(nil, strings.Join(texts, "\n")), nil
}

// resetLatency replies with the number of events that the merged LATEST had, of those that it names.
func resetLatency(run *engine.Run, call *client.Call) ([]byte, error) {
	request := call.Change(nodes.AllNodes)
	request.Args, request.Pipeline = nil, []resp.Args{resp.Command("LATENCY", "LATEST"), call.Args}
	answers, err := run.Broadcast(request)
	if _, err := nodes.Agreed(answers, err); err != nil {
		return nil, err
	}
	events := map[string]bool{}
	for _, answer := range answers {
		if err := answer.Replies[1].Err(); err != nil {
			return nil, err
		}
		for _, event := range answer.Replies[0].Elems() {
			name := event.Elems()[0].Text()
			if answer.Owner && (len(call.Args) == 2 || slices.ContainsFunc(call.Args[2:], func(arg []byte) bool { return string(arg) == name })) {
				events[name] = true
			}
		}
	}
	return resp.AppendInt(nil, int64(len(events))), nil
}
