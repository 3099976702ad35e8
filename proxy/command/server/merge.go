package server

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
)

// A figure is summed over the shards, unless its name says otherwise.
var (
	averaged = regexp.MustCompile(`(_ratio|\.ratio|_perc|\.percentage|per-key|^fragmentation|^avg_pipeline_length|^instantaneous_.*_usec)$`)
	greatest = regexp.MustCompile(`^(total_system_memory|latest_|current_.*_time|p\d)|(loading|_in_progress|_enabled|_scheduled|_running|_time_sec|_peak_time|_age|_max|_pending_rewrite)$`)
	least    = regexp.MustCompile(`^rdb_last_save_time$|_expires_in_seconds$`)
	// alike are about what each shard has a copy of, or are no amounts.
	alike = regexp.MustCompile(`^(number_of_(functions|libraries|cached_scripts)|engines_count|abi_version)$|_serial$`)
	// weights gives the count by which an average within a list of figures is weighed.
	weights = map[string]string{"usec_per_call": "calls", "avg_ttl": "expires"}
)

// mergeField is the value of one of INFO's fields over all nodes.
func mergeField(name string, fields map[string][]string) string {
	if plain, ok := strings.CutSuffix(name, "_human"); ok {
		if fields[plain] != nil {
			bytes, _ := strconv.ParseFloat(mergeFigure(plain, fields[plain]), 64)
			return human(bytes)
		}
	}
	if strings.Contains(fields[name][0], "=") {
		return mergeLists(fields[name])
	}
	return mergeFigure(name, fields[name])
}

// mergeLists merges values such as "keys=1,expires=0".
func mergeLists(lists []string) string {
	all := section{values: map[string][]string{}}
	for _, list := range lists {
		for item := range strings.SplitSeq(list, ",") {
			name, value, _ := strings.Cut(item, "=")
			all.add(name, value)
		}
	}
	items := make([]string, len(all.names))
	for i, name := range all.names {
		values := all.values[name]
		items[i] = name + "=" + mergeFigure(name, values)
		if counts := all.values[weights[name]]; len(counts) == len(values) {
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
	if alike.MatchString(name) {
		return values[0]
	}
	numbers, sum := make([]float64, len(values)), 0.0
	for i, value := range values {
		var err error
		if numbers[i], err = strconv.ParseFloat(strings.TrimSuffix(value, "%"), 64); err != nil {
			// Of statuses, the bad one counts.
			return values[max(slices.IndexFunc(values, func(v string) bool { return v != "ok" }), 0)]
		}
		sum += numbers[i]
	}
	switch {
	case averaged.MatchString(name):
		return formatLike(values[0], sum/float64(len(values)))
	case greatest.MatchString(name):
		return formatLike(values[0], slices.Max(numbers))
	case least.MatchString(name):
		return formatLike(values[0], slices.Min(numbers))
	}
	return formatLike(values[0], sum)
}

// formatLike writes a number with the decimals and the percent sign of a sample.
func formatLike(sample string, number float64) string {
	digits := strings.TrimSuffix(sample, "%")
	_, decimals, _ := strings.Cut(digits, ".")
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

func (s *server) memoryStats(run *engine.Run, call *client.Call) ([]byte, error) {
	answers, err := s.askPrimaries(run, call)
	if err != nil {
		return nil, err
	}
	stats := make([]resp.Value, len(answers))
	for i, answer := range answers {
		stats[i] = answer.Replies[0]
	}
	return mergeValues(call.Login.Proto, "", stats), nil
}

// mergeValues merges numbers, or maps of them.
func mergeValues(proto resp.Proto, name string, values []resp.Value) resp.Value {
	if kind := values[0].Kind(); kind != resp.Map && kind != resp.Array {
		texts := make([]string, len(values))
		for i, value := range values {
			texts[i] = value.Text()
		}
		if kind == resp.Bulk {
			return bulk(mergeFigure(name, texts))
		}
		line := resp.AppendString(nil, mergeFigure(name, texts))
		line[0] = byte(kind)
		return line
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
	var merged []resp.Value
	for _, name := range names {
		merged = append(merged, bulk(name), mergeValues(proto, name, fields[name]))
	}
	return pairs(proto, merged)
}
