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
	replySize := len(fmt.Sprintf("$%d\r\n\r\n", size)) + size

	return func() {
		var reading errgroup.Group
		for _, s := range shards {
			reading.Go(func() error {
				err := s.TrySendRaw(harness.Encode(s.gets...))
				for left := len(s.gets) * replySize; left > 0 && err == nil; left -= len(s.buffer) {
					_, err = io.ReadFull(s.Conn, s.buffer[:min(left, len(s.buffer))])
				}
				return err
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
