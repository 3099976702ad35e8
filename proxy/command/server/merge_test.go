package server

import (
	"reflect"
	"testing"
)

func TestFiguresMergeByWhatTheyMean(t *testing.T) {
	part := section{fields: []field{{"used_memory", []string{"1048576", "2097152"}}}}
	for _, test := range []struct{ name, first, second, want string }{
		{"used_memory_human", "1.00M", "2.00M", "3.00M"},
		{"keyspace_hits", "3", "4", "7"},
		{"used_cpu_sys", "0.250000", "1.500000", "1.750000"},
		{"mem_fragmentation_ratio", "1.00", "2.00", "1.50"},
		{"used_memory_peak_perc", "50.00%", "100.00%", "75.00%"},
		{"aof_enabled", "1", "1", "1"},
		{"rdb_last_bgsave_time_sec", "-1", "-1", "-1"},
		{"rdb_last_save_time", "1700000009", "1700000001", "1700000001"},
		{"rdb_last_bgsave_status", "ok", "err", "err"},
		{"total_system_memory", "64", "64", "64"},
		{"fragmentation", "1.25", "1.75", "1.50"},
		{"number_of_functions", "2", "2", "2"},
		{"tls_server_cert_expires_in_seconds", "900", "60", "60"},
		{"tls_server_cert_serial", "1E05", "0A", "1E05"},
		{"engine_0", "name=LUA,abi_version=4,used_memory=5", "name=LUA,abi_version=4,used_memory=6", "name=LUA,abi_version=4,used_memory=11"},
		{"maxmemory_policy", "noeviction", "noeviction", "noeviction"},
		{"db0", "keys=5,expires=1,avg_ttl=100", "keys=5,expires=3,avg_ttl=500", "keys=10,expires=4,avg_ttl=400"},
		{"cmdstat_get", "calls=1,usec=10,usec_per_call=10.00", "calls=9,usec=9,usec_per_call=1.00", "calls=10,usec=19,usec_per_call=1.90"},
		{"latency_percentiles_usec_get", "p50=1.003,p99=9.023", "p50=2.007,p99=3.007", "p50=2.007,p99=9.023"},
	} {
		if got := part.merge(field{test.name, []string{test.first, test.second}}); got != test.want {
			t.Errorf("%s of %s and %s is %s, want %s", test.name, test.first, test.second, got, test.want)
		}
	}
}

func TestSectionsHaveTheFieldsOfEveryNode(t *testing.T) {
	sections := readSections([]string{
		"# Modules\r\nmodule:a\r\nmodule:b\r\n\r\n# Errorstats\r\nx:1\r\ny:2\r\n",
		"# Modules\r\nmodule:c\r\n\r\n# Errorstats\r\nz:3\r\ny:4\r\nx:5\r\n",
	})
	for i, want := range [][]field{
		{{"module", []string{"a"}}, {"module", []string{"b"}}},
		{{"x", []string{"1", "5"}}, {"y", []string{"2", "4"}}, {"z", []string{"3"}}},
	} {
		if got := sections[i].fields; !reflect.DeepEqual(got, want) {
			t.Errorf("%s has %v, want %v", sections[i].title, got, want)
		}
	}
}
