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
func onPrimaries(merge func(resp.Proto, []resp.Value) []byte) engine.Handler {
	return func(run *engine.Run, call *client.Call) ([]byte, error) {
		answers, err := run.Broadcast(call.To(nodes.AllPrimaries))
		if _, err := nodes.Agreed(answers, err); err != nil {
			return nil, err
		}
		var elems []resp.Value
		for _, answer := range answers {
			elems = append(elems, answer.Replies[0].Elems()...)
		}
		return merge(call.Login.Proto, elems), nil
	}
}

// latest gives each event's last spike, and its greatest. Valkey adds a sum and a count.
func latest(_ resp.Proto, events []resp.Value) []byte {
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
	reply := resp.AppendArray(nil, len(merged))
	for _, event := range slices.Sorted(maps.Keys(merged)) {
		reply = append(resp.AppendArray(reply, len(merged[event])), slices.Concat(merged[event]...)...)
	}
	return reply
}

// history keeps the greatest spike of each second, as a node does.
func history(_ resp.Proto, samples []resp.Value) []byte {
	spikes := map[int64]int64{}
	for _, sample := range samples {
		fields := sample.Elems()
		spikes[fields[0].Int()] = max(spikes[fields[0].Int()], fields[1].Int())
	}
	reply := resp.AppendArray(nil, len(spikes))
	for _, at := range slices.Sorted(maps.Keys(spikes)) {
		reply = resp.AppendInt(resp.AppendInt(resp.AppendArray(reply, 2), at), spikes[at])
	}
	return reply
}

// histogram takes names and their histograms in turn. Those are cumulative, and leave out buckets that add nothing.
func histogram(proto resp.Proto, elems []resp.Value) []byte {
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
	reply := proto.AppendMap(nil, len(calls))
	for _, name := range slices.Sorted(maps.Keys(calls)) {
		reply = proto.AppendMap(resp.AppendBulkString(reply, name), 2)
		reply = resp.AppendInt(resp.AppendBulkString(reply, "calls"), calls[name])
		reply = proto.AppendMap(resp.AppendBulkString(reply, "histogram_usec"), len(buckets[name]))
		var sum int64
		for _, bound := range slices.Sorted(maps.Keys(buckets[name])) {
			sum += buckets[name][bound]
			reply = resp.AppendInt(resp.AppendInt(reply, bound), sum)
		}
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
