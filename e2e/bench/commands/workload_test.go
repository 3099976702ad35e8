package commands

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strconv"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/internal/resp"
)

// workload is generated traffic whose replies are known beforehand.
type workload struct {
	// command is SETBIT, SET, GET or MGET.
	command string
	// keys is the size of the key space, and size that of each value.
	keys, size int
}

const mgetKeys = 10

var (
	setbit = workload{command: "SETBIT", keys: 1000, size: 128}
	get16B = workload{command: "GET", keys: 1000, size: 16}
	mget   = workload{command: "MGET", keys: 1000, size: 16}
	set1KB = workload{command: "SET", keys: 1000, size: 1000}
	get1KB = workload{command: "GET", keys: 1000, size: 1000}
	set1MB = workload{command: "SET", keys: 12, size: 1000000}
	get1MB = workload{command: "GET", keys: 12, size: 1000000}
	// outside stands for redis-benchmark's, which needs no keys to be there.
	outside = workload{command: "SETBIT", size: 1}
)

func (w workload) key(i int) string { return fmt.Sprintf("bench:%d:%04d", w.size, i) }

// value has every bit set, so that SETBIT has one right reply.
func (w workload) value() []byte { return bytes.Repeat([]byte{0xff}, w.size) }

// exchange is bytes to write to one server, and the bytes that must come back.
type exchange struct{ request, reply []byte }

func (e *exchange) add(reply []byte, words ...any) {
	e.request = resp.AppendCommand(e.request, resp.Command(words...))
	e.reply = append(e.reply, reply...)
}

// batch is what a client has in flight at once: an exchange for each server.
type batch []exchange

// batch makes depth commands with random keys, each for the server of its key.
func (w workload) batch(random *rand.Rand, depth int, to target) batch {
	b := make(batch, len(to.addrs))
	value := w.value()
	bulk := redcon.AppendBulk(nil, value)
	next := func() string { return w.key(random.IntN(w.keys)) }
	for range depth {
		switch key := next(); {
		case w.command == "SETBIT":
			b[to.serverOf(key)].add([]byte(":1\r\n"), "SETBIT", key, strconv.Itoa(random.IntN(8*w.size)), "1")
		case w.command == "SET":
			b[to.serverOf(key)].add(redcon.AppendOK(nil), "SET", key, value)
		case w.command == "GET":
			b[to.serverOf(key)].add(bulk, "GET", key)
		case len(b) == 1:
			words := []any{"MGET", key}
			for len(words) <= mgetKeys {
				words = append(words, next())
			}
			b[0].add(append(redcon.AppendArray(nil, mgetKeys), bytes.Repeat(bulk, mgetKeys)...), words...)
		default:
			// A node refuses MGET over several slots, so a cluster client pipelines GETs.
			for range mgetKeys {
				b[to.serverOf(key)].add(bulk, "GET", key)
				key = next()
			}
		}
	}
	return b
}

// fill returns the batches that store every key.
func (w workload) fill(to target) []batch {
	const bytesPerBatch = 64 << 10
	var batches []batch
	value, perBatch := w.value(), max(bytesPerBatch/w.size, 1)
	for i := range w.keys {
		if i%perBatch == 0 {
			batches = append(batches, make(batch, len(to.addrs)))
		}
		key := w.key(i)
		batches[len(batches)-1][to.serverOf(key)].add(redcon.AppendOK(nil), "SET", key, value)
	}
	return batches
}
