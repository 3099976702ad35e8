// Package nodes gets requests to the nodes and their replies back. It has the one rule for sending again (retry.go) and
// the one Sender that applies it. It never decides how a command is to be run.
//
// An error reply is a [resp.Value] like any other. A Go error means that there was no answer to pass on.
package nodes

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap/discovery"
)

// Cluster is the nodes, and the way to dial them. Any goroutine may use it.
type Cluster struct {
	*discovery.Follower
	*link.Dialer
	// background is the sender that goroutines use.
	background *Sender
}

// New makes a Cluster. It dials nothing yet.
func New(topology *discovery.Follower, config link.Config) *Cluster {
	return &Cluster{Follower: topology, Dialer: link.NewDialer(topology, config)}
}

// ErrStopping is the outcome of whatever was under way when the proxy stopped.
var ErrStopping = errors.New("the proxy is stopping")

// Send is [Sender.Send] for a goroutine that is no event loop. If ctx ends, the batch is cancelled.
func (c *Cluster) Send(ctx context.Context, requests ...Request) []Result {
	s, done := c.background, make(chan struct{})
	// A stream may use the caller's memory, so none may run once Send has returned.
	var streaming sync.RWMutex
	defer streaming.Lock()
	requests = slices.Clone(requests)
	for i, request := range requests {
		if request.Stream != nil {
			requests[i].Stream = func(ctx context.Context, at Place) error {
				if !streaming.TryRLock() {
					return ErrStopping
				}
				defer streaming.RUnlock()
				return request.Stream(ctx, at)
			}
		}
	}
	batch := &Batch{Requests: requests, Done: func() { close(done) }}
	if s.Loop.Post(func() { s.Send(batch) }) {
		defer context.AfterFunc(ctx, func() { s.Loop.Post(func() { batch.Cancel(context.Cause(ctx)) }) })()
		select {
		case <-done:
			return batch.Results
		case <-s.ctx.Done():
		}
	}
	results := make([]Result, len(requests))
	for i := range results {
		results[i].Err = ErrStopping
	}
	return results
}

// Do is Send for one request to one node.
func (c *Cluster) Do(ctx context.Context, request Request) (resp.Value, error) {
	result := c.Send(ctx, request)[0]
	return result.Reply, result.Err
}

// Broadcast is Send for one request to several nodes.
func (c *Cluster) Broadcast(ctx context.Context, request Request) (Answers, error) {
	result := c.Send(ctx, request)[0]
	return result.Answers, result.Err
}

// Ask is Do for some commands of the proxy's own user that change nothing.
func (c *Cluster) Ask(ctx context.Context, target Target, commands ...resp.Args) ([]resp.Value, error) {
	if len(commands) == 0 {
		return nil, nil
	}
	reply, err := c.Do(ctx, Request{Target: target, Login: link.Own(resp.RESP2), Pipeline: commands})
	return reply.Elems(), err
}

// OnSlot is Do for a [Request.Stream] to a slot's owner.
func (c *Cluster) OnSlot(ctx context.Context, slot int, stream func(context.Context, Place) error) error {
	_, err := c.Do(ctx, Request{Target: Slot(slot), Stream: stream})
	return err
}
