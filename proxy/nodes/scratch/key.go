// Package scratch names the proxy's temporary keys. It does no I/O.
package scratch

import (
	"bytes"
	"crypto/rand"
	"strconv"
	"sync/atomic"

	"github.com/bitspan/bitspan/slotmap"
)

// marker follows the hash tag in every temporary key.
const marker = "bitspan:tmp:"

const (
	pending = "pending"
	channel = "holds"
	inbox   = ":inbox"
)

var (
	process = rand.Text()[:16]
	serial  atomic.Uint64
)

// Key returns a name in the slot that no call, in any proxy, returns again.
func Key(slot int) string {
	return "{" + slotmap.Tag(slot) + "}" + marker + process + ":" + strconv.FormatUint(serial.Add(1), 36)
}

// Shared returns a name in the slot that is the same in every proxy.
func Shared(slot int, name string) string { return "{" + slotmap.Tag(slot) + "}" + marker + name }

// Pending is the key that has the records of a slot's unfinished transactions. The name is a stored format.
func Pending(slot int) string { return Shared(slot, pending) }

// Channel is a shard channel on which proxies talk.
func Channel(slot int) string { return Shared(slot, channel) }

// Inbox is a shard channel on which one proxy takes the others' questions and answers.
func Inbox(slot int, proxy uint64) string { return Shared(slot, strconv.FormatUint(proxy, 36)+inbox) }

// Reserved reports whether a name is one that Pending, Channel or Inbox gives, which no client may use.
func Reserved(name []byte) bool {
	return len(name) > len(marker) && name[0] == '{' &&
		(bytes.HasSuffix(name, []byte(marker+pending)) || bytes.HasSuffix(name, []byte(marker+channel)) ||
			bytes.HasSuffix(name, []byte(inbox))) && IsKey(name)
}

// IsKey reports whether the name has the form that Key gives.
func IsKey[K ~string | ~[]byte](name K) bool {
	if len(name) == 0 || name[0] != '{' {
		return false
	}
	for i := 1; i+len(marker) < len(name); i++ {
		if name[i] == '}' {
			return string(name[i+1:i+1+len(marker)]) == marker && string(name[1:i]) == slotmap.Tag(slotmap.Slot(name))
		}
	}
	return false
}
