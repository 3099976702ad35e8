package nodes

import (
	"errors"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
)

// ErrNoRoom is a refusal by a Request's Grow that may pass, since others hold the memory.
const ErrNoRoom = resp.Error("ERR the command needs more of the proxy's memory than is free just now; see --memory")

// shortReply is a size that a reply which says that nothing ran stays under.
const shortReply = 4 << 10

// growAfterWrite is Grow for the reply to a write. That may be the only copy of a popped element, so it waits for room.
// If there is none, its error says that the write has run.
func (c *Cluster) growAfterWrite(grow func(int) error) func(int) error {
	size := 0
	return func(n int) error {
		err := grow(n)
		if size += n; size <= shortReply {
			return nil
		}
		for deadline := time.Now().Add(c.Timeout()); errors.Is(err, ErrNoRoom) && time.Now().Before(deadline); err = grow(n) {
			time.Sleep(RetryPause)
		}
		if err != nil {
			return Failure(PartRan, nil, "the command ran, but its reply does not fit in the proxy's memory; see --memory")
		}
		return nil
	}
}
