package nodes

import (
	"context"
	"errors"
	"os"
	"strings"
	"sync"

	"github.com/bitspan/bitspan/internal/resp"
)

// Request is one command, or one transaction, for the owner of a slot.
type Request struct {
	Slot  int
	Login Login
	// Args is the command. If it is nil, Multi runs between MULTI and EXEC, and the reply is EXEC's.
	Args  [][]byte
	Multi [][][]byte
	// Write keeps it from being sent again when its outcome is unknown.
	Write bool
	// Script says that it runs a caller's script, whose replies prove nothing.
	Script bool
	// Grow, if not nil, is asked for the memory that the reply takes.
	Grow func(bytes int) error
}

var (
	askingCommand = resp.Command("ASKING")
	multiCommand  = resp.Command("MULTI")
	execCommand   = resp.Command("EXEC")
)

// Do runs a request, following redirects and waiting out a failover. The reply is never a bounce.
func (c *Cluster) Do(ctx context.Context, request Request) (reply resp.Value, err error) {
	err = c.onSlot(ctx, request.Slot, request.Script, func(target Target) error {
		reply, err = c.Try(ctx, target, request)
		return err
	})
	return reply, err
}

// Try is [Conn.Try] on a borrowed link.
func (c *Cluster) Try(ctx context.Context, target Target, request Request) (resp.Value, error) {
	conn, err := c.Borrow(ctx, target.Addr, request.Login)
	if err != nil {
		return nil, err
	}
	defer conn.Release()
	return conn.Try(request, target.Asking)
}

// Try runs a request once, on this link. Its error is of the kind that OnSlot expects.
func (c *Conn) Try(request Request, asking bool) (resp.Value, error) {
	commands := request.Multi
	if request.Args != nil {
		commands = [][][]byte{request.Args}
	}
	if refusal, err := c.permit(commands); refusal != nil || err != nil {
		return refusal, err
	}
	preludes := c.send(request, asking)
	if err := c.Flush(); err != nil {
		return nil, c.lost(request, err)
	}
	return c.receive(request, preludes)
}

// send buffers a request, and returns the number of replies that come before its own.
func (c *Conn) send(request Request, asking bool) (preludes int) {
	if asking {
		c.Send(askingCommand)
		preludes++
	}
	if request.Args != nil {
		c.Send(request.Args)
		return preludes
	}
	c.Send(multiCommand)
	for _, args := range request.Multi {
		c.Send(args)
	}
	c.Send(execCommand)
	return preludes + 1 + len(request.Multi)
}

func (c *Conn) receive(request Request, preludes int) (resp.Value, error) {
	var early resp.Error
	for range preludes {
		reply, err := c.Value(nil)
		if err != nil {
			return nil, c.lost(request, err)
		}
		if early == "" && reply.Err() != nil {
			early = resp.Error(reply.Bytes())
		}
	}
	var refusal error
	grow := request.Grow
	if ask := grow; ask != nil {
		if request.Write {
			ask = c.cluster.growAfterWrite(ask)
		}
		grow = func(n int) error {
			refusal = ask(n)
			return refusal
		}
	}
	reply, err := c.Value(grow)
	switch {
	case refusal != nil:
		c.Close()
		return nil, refusal
	case err != nil:
		return nil, c.lost(request, err)
	case reply.Err() == nil:
		return reply, nil
	}
	blamed := Blame(early, resp.Error(reply.Bytes()))
	if ParseBounce(blamed, c.addr).Kind != NoBounce {
		return nil, blamed
	}
	return resp.AppendError(nil, blamed), nil
}

func (c *Conn) lost(request Request, err error) error {
	err = c.Fail(err)
	if !request.Write {
		return err
	}
	c.cluster.Suspect()
	return UnknownOutcome(err)
}

// Blame gives the error of a request whose own reply is last, when an ASKING, a MULTI or a queued command before it
// was answered with early, if that is not empty.
func Blame(early, last resp.Error) resp.Error {
	switch {
	case early == "":
		return last
	case last.Code() == "EXECABORT" && ParseBounce(early, "").Kind == NoBounce && !strings.Contains(string(early), "'asking'"):
		return "EXECABORT Transaction discarded because of: " + early
	default:
		return early
	}
}

// Result is the outcome of one request of DoAll.
type Result struct {
	Reply resp.Value
	Err   error
}

// DoAll runs requests that do not depend on each other's order: pipelined on each shard, and on all shards at once.
// Their Grow functions are called from several goroutines.
func (c *Cluster) DoAll(ctx context.Context, requests []Request) []Result {
	type destination struct {
		shard int
		login Login
	}
	m, batches := c.Map(), map[destination][]int{}
	for i, request := range requests {
		to := destination{m.Owner(request.Slot), request.Login}
		batches[to] = append(batches[to], i)
	}
	results := make([]Result, len(requests))
	var shards sync.WaitGroup
	for to, batch := range batches {
		shards.Go(func() {
			if to.shard >= 0 && len(batch) > 1 {
				batch = c.pipeline(ctx, m.Shards()[to.shard].Primary.Addr, requests, batch, results)
			}
			for n, i := range batch {
				results[i].Reply, results[i].Err = c.Do(ctx, requests[i])
				if cause := results[i].Err; cause != nil {
					// Waiting out the timeout once for each request would take for ever.
					for _, rest := range batch[n+1:] {
						results[rest].Err = Failure(NothingRan, cause, "not run, because another part failed: %v", cause)
					}
					break
				}
			}
		})
	}
	shards.Wait()
	return results
}

// pipeline tries a batch once, and returns the requests that have to be tried again.
func (c *Cluster) pipeline(ctx context.Context, addr string, requests []Request, batch []int, results []Result) (again []int) {
	conn, err := c.Borrow(ctx, addr, requests[batch[0]].Login)
	if err != nil {
		return batch
	}
	defer conn.Release()
	if conn.refused != nil { // Try asks the ACL first
		return batch
	}
	preludes := make([]int, len(batch))
	for n, i := range batch {
		preludes[n] = conn.send(requests[i], false)
	}
	broken := conn.Flush()
	for n, i := range batch {
		var result Result
		if broken != nil {
			result.Err = conn.lost(requests[i], broken)
		} else {
			result.Reply, result.Err = conn.receive(requests[i], preludes[n])
		}
		reply, _ := errors.AsType[resp.Error](result.Err)
		bounced := ParseBounce(reply, addr).Kind != NoBounce
		if result.Err != nil && !bounced && broken == nil {
			broken = result.Err
		}
		if _, lost := errors.AsType[*LinkError](result.Err); bounced || lost && !errors.Is(broken, os.ErrDeadlineExceeded) {
			again = append(again, i)
		} else {
			results[i] = result
		}
	}
	return again
}
