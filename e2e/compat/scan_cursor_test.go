package compat

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

// node-redis 4 keeps the cursor in a double. The keys share a slot, so they are in one table on every engine.
func TestAScanOfALargeTableSurvivesACursorInADouble(t *testing.T) {
	const count = 600_000
	for _, engine := range []harness.Engine{harness.Redis88, harness.Redis72} {
		t.Run(string(engine), func(t *testing.T) {
			s := harness.Shared(t, engine)
			defer s.Cluster.Flush(t)
			clients := []*harness.Client{s.Proxy.Dial(t), harness.StartProxy(t, s.Cluster).Dial(t)}
			owner := harness.Dial(t, s.Cluster.OwnerOf(t, "{t}").Addr())
			owner.Must("EVAL", "for i = 1, ARGV[1] do redis.call('SET', KEYS[1] .. i, '') end", 1, "{t}", count)

			seen, repeats, cursor := make(map[string]bool, count), 0, "0"
			for page := 0; page == 0 || cursor != "0"; page++ {
				size := 5000
				if page < 200 {
					size = 1 // a small page must make progress too
				}
				reply := clients[page%2].Must("SCAN", cursor, "COUNT", size).Elems()
				if page > 0 && reply[0].Text() == cursor {
					t.Fatalf("the scan stands still at %s", cursor)
				}
				cursor = reply[0].Text()
				if number, err := strconv.ParseUint(cursor, 10, 64); err != nil || number >= 1<<53 {
					t.Fatalf("the cursor %s does not fit in a double", cursor)
				}
				for _, key := range reply[1].Texts() {
					if seen[key] {
						repeats++
					}
					seen[key] = true
				}
			}
			if len(seen) != count || repeats > 0 {
				t.Errorf("the scan gave %d of %d keys, and repeated %d", len(seen), count, repeats)
			}

			last, found := fmt.Sprint("{t}", count), 0
			for reply := clients[0].Must("SCAN", 0, "MATCH", last, "COUNT", 50_000).Elems(); ; {
				found += len(reply[1].Elems())
				if reply[0].Text() == "0" {
					break
				}
				reply = clients[0].Must("SCAN", reply[0].Text(), "MATCH", last, "COUNT", 50_000).Elems()
			}
			if found != 1 {
				t.Errorf("MATCH found its key %d times", found)
			}
		})
	}
}
