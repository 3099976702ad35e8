// Package gather plans the commands that read keys of many slots, and write one key or none. Bitmaps have their own package.
package gather

import (
	"strings"

	"github.com/bitspan/bitspan/proxy/engine/txn"
)

// Planners gives the package's plans, by command.
func Planners() map[string]txn.Planner {
	planners := map[string]txn.Planner{
		"copy": planCopy, "sort": planSort,
		"sunion": sets(union), "sinter": sets(intersection), "sdiff": sets(difference), "sintercard": intersectionSize,
	}
	for name := range strings.FieldsSeq(`lcs pfcount pfmerge georadius georadiusbymember geosearchstore sdiffstore sinterstore sunionstore
		zdiff zdiffstore zinter zintercard zinterstore zrangestore zunion zunionstore`) {
		planners[name] = planImport
	}
	return planners
}
