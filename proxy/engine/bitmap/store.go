package bitmap

import (
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/query"
	"github.com/bitspan/bitspan/proxy/metrics"
)

var storedBytes = metrics.PlanBytes.WithLabelValues("stored")

// write is the commands that store one result.
type write struct {
	query.Stores
	slot int
	// length is that of the result, if the proxy has worked it out.
	length int
	// uploads are the temporary keys that values were sent ahead to, and guards the commands that check them.
	uploads []string
	guards  []int
}

// appendReply gives BITOP's reply, from those to the write's commands.
func (w write) appendReply(reply []byte, replies []resp.Value) []byte {
	if w.lostUpload(replies) {
		return resp.AppendError(reply, errUploadLost)
	}
	if answer := replies[w.Answer]; w.FromShard || answer.Err() != nil {
		return append(reply, answer...)
	}
	return resp.AppendInt(reply, int64(w.length))
}

// valueBytes is the size of the values that commands carry.
func valueBytes(commands []resp.Args) (size int) {
	for _, args := range commands {
		if name := string(args[0]); name == "SET" || name == "SETRANGE" {
			size += len(args[len(args)-1])
		}
	}
	return size
}
