package server

import (
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// rule is how the shards' figures become one.
type rule uint8

const (
	summing rule = iota
	alike
	averaged
	greatest
	least
)

var (
	// patterns gives the names of each rule. Any other figure is summed.
	patterns = []*regexp.Regexp{
		// These are about what each shard has a copy of, or are no amounts.
		alike:    regexp.MustCompile(`^(number_of_(functions|libraries|cached_scripts)|engines_count|abi_version)$|_serial$`),
		averaged: regexp.MustCompile(`(_ratio|\.ratio|_perc|\.percentage|per-key|^fragmentation|^avg_pipeline_length|^instantaneous_.*_usec)$`),
		greatest: regexp.MustCompile(`^(total_system_memory|latest_|current_.*_time|p\d)|(loading|_in_progress|_enabled|_scheduled|_running|_time_sec|_peak_time|_age|_max|_pending_rewrite)$`),
		least:    regexp.MustCompile(`^rdb_last_save_time$|_expires_in_seconds$`),
	}
	// rules has the rule of each name that the nodes have used, since the patterns are slow.
	rules sync.Map
	// weights gives the count by which an average within a list of figures is weighed.
	weights = map[string]string{"usec_per_call": "calls", "avg_ttl": "expires"}
)

func ruleOf(name string) rule {
	if known, ok := rules.Load(name); ok {
		return known.(rule)
	}
	r := rule(max(slices.IndexFunc(patterns, func(p *regexp.Regexp) bool { return p != nil && p.MatchString(name) }), 0))
	rules.Store(strings.Clone(name), r)
	return r
}

// merge is the value of one of the section's fields over all nodes.
func (s *section) merge(f field) string {
	if plain, ok := strings.CutSuffix(f.name, "_human"); ok {
		if i := s.find(plain); i >= 0 {
			bytes, _ := strconv.ParseFloat(mergeFigure(plain, s.fields[i].values), 64)
			return human(bytes)
		}
	}
	if strings.Contains(f.values[0], "=") {
		return mergeLists(f.values)
	}
	return mergeFigure(f.name, f.values)
}

// mergeLists merges values such as "keys=1,expires=0".
func mergeLists(lists []string) string {
	var all section
	for _, list := range lists {
		for item := range strings.SplitSeq(list, ",") {
			name, value, _ := strings.Cut(item, "=")
			all.add(name, value)
		}
	}
	items := make([]string, len(all.fields))
	for i, f := range all.fields {
		name, values := f.name, f.values
		items[i] = name + "=" + mergeFigure(name, values)
		if by := all.find(weights[name]); by >= 0 && len(all.fields[by].values) == len(values) {
			counts := all.fields[by].values
			var sum, total float64
			for n := range values {
				value, _ := strconv.ParseFloat(values[n], 64)
				count, _ := strconv.ParseFloat(counts[n], 64)
				sum, total = sum+value*count, total+count
			}
			items[i] = name + "=" + formatLike(values[0], sum/max(total, 1))
		}
	}
	return strings.Join(items, ",")
}

func mergeFigure(name string, values []string) string {
	if !slices.ContainsFunc(values, func(v string) bool { return v != "0" }) { // as most are
		return "0"
	}
	r := ruleOf(name)
	if r == alike {
		return values[0]
	}
	sum, lowest, highest := 0.0, math.Inf(1), math.Inf(-1)
	for _, value := range values {
		number, err := strconv.ParseFloat(strings.TrimSuffix(value, "%"), 64)
		if err != nil {
			// Of statuses, the bad one counts.
			return values[max(slices.IndexFunc(values, func(v string) bool { return v != "ok" }), 0)]
		}
		sum, lowest, highest = sum+number, min(lowest, number), max(highest, number)
	}
	return formatLike(values[0], [...]float64{summing: sum, averaged: sum / float64(len(values)), greatest: highest, least: lowest}[r])
}

// formatLike writes a number with the decimals and the percent sign of a sample.
func formatLike(sample string, number float64) string {
	digits := strings.TrimSuffix(sample, "%")
	_, decimals, _ := strings.Cut(digits, ".")
	if decimals == "" && math.Abs(number) < 1<<62 { // the same, but much faster
		return strconv.FormatInt(int64(math.RoundToEven(number)), 10) + sample[len(digits):]
	}
	return strconv.FormatFloat(number, 'f', len(decimals), 64) + sample[len(digits):]
}

// human writes a size as Redis does.
func human(bytes float64) string {
	if bytes < 1024 {
		return fmt.Sprintf("%.0fB", bytes)
	}
	const units = "KMGTP"
	unit := 0
	for bytes /= 1024; bytes >= 1024 && unit < len(units)-1; unit++ {
		bytes /= 1024
	}
	return fmt.Sprintf("%.2f%c", bytes, units[unit])
}

func memoryStats(run *engine.Run, call *client.Call) ([]byte, error) {
	stats, err := nodes.Replies(run.Broadcast(call.To(nodes.AllPrimaries)))
	if err != nil {
		return nil, err
	}
	return call.Login.Proto.Encode(mergeValues("", stats)), nil
}

// mergeValues merges numbers, or maps of them.
func mergeValues(name string, values []resp.Value) any {
	if kind := values[0].Kind(); kind != resp.Map && kind != resp.Array {
		texts := make([]string, len(values))
		for i, value := range values {
			texts[i] = value.Text()
		}
		if kind == resp.Bulk {
			return mergeFigure(name, texts)
		}
		line := resp.AppendString(nil, mergeFigure(name, texts))
		line[0] = byte(kind)
		return resp.Value(line)
	}
	var names []string
	fields := map[string][]resp.Value{}
	for _, value := range values {
		for pair := range slices.Chunk(value.Elems(), 2) {
			name := pair[0].Text()
			if fields[name] == nil {
				names = append(names, name)
			}
			fields[name] = append(fields[name], pair[1])
		}
	}
	var merged resp.Pairs
	for _, name := range names {
		merged = append(merged, name, mergeValues(name, fields[name]))
	}
	return merged
}
