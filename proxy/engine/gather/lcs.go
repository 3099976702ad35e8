package gather

import (
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
)

// inRedisOrder mends the reply of a command that has run in import.lua, where a map loses its order. The only map is
// that of LCS with IDX.
func inRedisOrder(reply resp.Value) resp.Value {
	if reply.Kind() != resp.Map {
		return reply
	}
	return slices.Concat(resp.RESP3.AppendMap(nil, 2),
		resp.AppendBulkString(nil, "matches"), reply.Field("matches"), resp.AppendBulkString(nil, "len"), reply.Field("len"))
}
