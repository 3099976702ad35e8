package bitop

import (
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/e2e/harness"
)

// transfer gives the traffic of an uncached BITOP without its work: every source
// is read from its shard and dropped, and one value of that size is written.
func (r *rig) transfer(size int) func() {
	type shard struct {
		*harness.Client
		gets   []harness.Command
		buffer []byte
	}
	shards := map[*harness.Node]*shard{}
	for _, node := range r.cluster.Nodes {
		shards[node] = &shard{Client: harness.Dial(r.b, node.Addr()), buffer: make([]byte, 256<<10)}
	}
	for _, key := range r.keys {
		owner := shards[r.cluster.OwnerOf(r.b, key)]
		owner.gets = append(owner.gets, harness.Command{"GET", key})
	}
	destination, set := shards[r.cluster.OwnerOf(r.b, "month")], harness.Encode(harness.Command{"SET", "month", make([]byte, size)})

	return func() {
		var reading errgroup.Group
		for _, s := range shards {
			reading.Go(func() error {
				if err := s.TrySendRaw(harness.Encode(s.gets...)); err != nil {
					return err
				}
				return discard(s.Client, len(s.gets)*bulkSize(size), s.buffer)
			})
		}
		err := reading.Wait()
		if err == nil {
			err = destination.TrySendRaw(set)
		}
		if err != nil || destination.Receive() != harness.OK {
			r.b.Fatal("the transfer failed: ", err)
		}
	}
}

func bulkSize(length int) int { return len(fmt.Sprintf("$%d\r\n\r\n", length)) + length }

// discard reads so many bytes of replies.
func discard(c *harness.Client, left int, buffer []byte) (err error) {
	for ; left > 0 && err == nil; left -= len(buffer) {
		_, err = io.ReadFull(c.Conn, buffer[:min(left, len(buffer))])
	}
	return err
}
