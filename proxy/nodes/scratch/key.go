// Package scratch names the proxy's temporary keys and its channels, all of which are [slotmap.Reserved]. It does no I/O.
package scratch

import (
	"crypto/rand"
	"strconv"
	"sync/atomic"

	"github.com/bitspan/bitspan/slotmap"
)

var (
	process = rand.Text()[:16]
	serial  atomic.Uint64
)

// Key returns a name in the slot that no call, in any proxy, returns again.
func Key(slot int) string {
	return Shared(slot, process+":"+strconv.FormatUint(serial.Add(1), 36))
}

// Shared returns a name in the slot that is the same in every proxy.
func Shared(slot int, name string) string {
	return "{" + slotmap.Tag(slot) + "}" + slotmap.ReservedMarker + name
}

// Pending is the key that has the records of a slot's unfinished transactions. The name is a stored format.
func Pending(slot int) string { return Shared(slot, "pending") }

// Channel is a shard channel on which proxies talk.
func Channel(slot int) string { return Shared(slot, "holds") }

// Inbox is a shard channel on which one proxy takes the others' questions and answers.
func Inbox(slot int, proxy uint64) string {
	return Shared(slot, strconv.FormatUint(proxy, 36)+":inbox")
}
