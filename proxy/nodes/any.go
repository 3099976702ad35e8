package nodes

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
)

// hedgeAfter is how long Any waits for one node before it asks another as well.
const hedgeAfter = 50 * time.Millisecond

// Any gives some primary's replies to commands that change nothing. A dead, frozen or busy node hardly delays it.
func (c *Cluster) Any(ctx context.Context, login Login, commands ...[][]byte) ([]resp.Value, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	type answer struct {
		shard   int
		addr    string
		replies []resp.Value
		err     error
	}
	answers, asked := make(chan answer), map[string]bool{}
	ask := func(shard int, addr string) {
		result := answer{shard: shard, addr: addr}
		result.replies, result.err = c.Ask(ctx, addr, login, commands...)
		if slices.ContainsFunc(result.replies, func(reply resp.Value) bool { return reply.Code() == "BUSY" }) {
			result.err = &LinkError{Addr: addr, Err: errors.New("it is busy with a script")}
		}
		select {
		case answers <- result:
		case <-ctx.Done():
		}
	}

	cause := errors.New("no node is known yet")
	timeout := time.After(c.config.Timeout)
	for next := int(c.lastAnswered.Load()); ; next++ {
		if shards := c.Map().Shards(); len(shards) > 0 {
			if addr := shards[next%len(shards)].Primary.Addr; !asked[addr] {
				asked[addr] = true
				go ask(next%len(shards), addr)
			}
		}
		select {
		case result := <-answers:
			if _, broken := errors.AsType[*LinkError](result.err); !broken {
				c.lastAnswered.Store(int64(result.shard))
				return result.replies, result.err
			}
			cause = result.err
			delete(asked, result.addr)
			c.Suspect()
			if err := Pause(ctx); err != nil {
				return nil, err
			}
		case <-time.After(hedgeAfter):
		case <-timeout:
			if len(asked) > 0 {
				cause = errors.New("no node answers")
			}
			return nil, Unserved(-1, cause)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}
