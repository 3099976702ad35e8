package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/operator/step"
)

// failoverTime is a little over the 5 seconds after which a server gives a failover up.
const failoverTime = 6 * time.Second

// Take carries out a step that acts on servers. Its notes tell of anything that a person should know.
func (n Network) Take(ctx context.Context, s step.Step) (notes []string, err error) {
	switch s.Kind {
	case step.Meet:
		_, err = n.pipeline(ctx, s.Pod, func(pipe redis.Pipeliner) {
			for _, other := range s.Others {
				ip, port, _ := net.SplitHostPort(n.Addr(other.IP))
				pipe.ClusterMeet(ctx, ip, port)
			}
		})
	case step.Forget:
		for _, pod := range s.Others {
			// A node may have heard from the first to forget it.
			if failure := n.send(ctx, pod, "cluster", "forget", s.ID); !redis.HasErrorPrefix(failure, "Unknown node") {
				err = errors.Join(err, failure)
			}
		}
	case step.Replicate:
		err = n.send(ctx, s.Pod, "cluster", "replicate", s.Target.ID)
	case step.Demote:
		_, err = n.pipeline(ctx, s.Pod, func(pipe redis.Pipeliner) {
			pipe.FlushAllAsync(ctx)
			pipe.ClusterReplicate(ctx, s.Target.ID)
		})
	case step.Detach:
		err = n.send(ctx, s.Pod, "cluster", "reset", "soft")
	case step.Failover, step.Promote, step.Takeover:
		err = n.promote(ctx, s)
	case step.Assign:
		err = n.assign(ctx, s.Pod, s.Slots)
	case step.Move:
		if s.Atomic {
			return nil, n.moveAtomically(ctx, s)
		}
		return n.moveKeys(ctx, s)
	case step.Close:
		err = n.setSlots(ctx, s.Pod, s.Slots, "stable")
	case step.Cancel:
		err = n.cancel(ctx, s.Pod)
	default:
		err = fmt.Errorf("%s is no step for a server", s.Kind)
	}
	return nil, err
}

func (n Network) pipeline(ctx context.Context, pod *step.Pod, queue func(redis.Pipeliner)) ([]redis.Cmder, error) {
	client := n.Connect(pod.IP)
	defer func() { _ = client.Close() }()
	pipe := client.Pipeline()
	queue(pipe)
	replies, err := pipe.Exec(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", pod.Name, err)
	}
	return replies, nil
}

func (n Network) send(ctx context.Context, pod *step.Pod, command ...any) error {
	_, err := n.pipeline(ctx, pod, func(pipe redis.Pipeliner) { pipe.Do(ctx, command...) })
	return err
}

// setSlots sends a few commands at a time, each few with a timeout of its own. Valkey holds each one until its
// replicas have it, and then saves its table; commands on several connections share those waits.
func (n Network) setSlots(ctx context.Context, pod *step.Pod, slots step.Slots, state ...any) error {
	few, connections := 16, 1
	if pod.Node.SharesMarks && len(pod.Node.Lag) > 0 {
		few, connections = 4, poolSize
	}
	client := n.Connect(pod.IP)
	defer func() { _ = client.Close() }()
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(connections)
	for part := range slices.Chunk(slices.Collect(slots.Each), few) {
		group.Go(func() error {
			pipe := client.Pipeline()
			for _, slot := range part {
				pipe.Do(ctx, append([]any{"cluster", "setslot", slot}, state...)...)
			}
			_, err := pipe.Exec(ctx)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return fmt.Errorf("%s: %w", pod.Name, err)
	}
	return nil
}

// assign takes the slots under a new epoch, so that their old owner yields if it ever returns.
func (n Network) assign(ctx context.Context, pod *step.Pod, slots step.Slots) error {
	_, err := n.pipeline(ctx, pod, func(pipe redis.Pipeliner) {
		for _, peer := range pod.Node.Peers {
			if held := peer.Slots.Within(slots); len(held) > 0 {
				pipe.Do(ctx, WithRanges(held, "cluster", "delslotsrange")...)
			}
		}
		pipe.Do(ctx, WithRanges(slots, "cluster", "addslotsrange")...)
		pipe.Do(ctx, "cluster", "bumpepoch")
	})
	return err
}

// WithRanges ends a command with the first and last slot of each range.
func WithRanges(slots step.Slots, command ...any) []any {
	for _, r := range slots {
		command = append(command, r.First, r.Last)
	}
	return command
}

// promote returns once the replica is a primary: the server's OK only says that it will try.
func (n Network) promote(ctx context.Context, s step.Step) error {
	client := n.Connect(s.Pod.IP)
	defer func() { _ = client.Close() }()
	if s.Pod.Node.SharesMarks {
		s.Reopen = nil // it has them, and the pause would hold up SETSLOT, which is a write there
	}
	if len(s.Reopen) > 0 {
		// Until it has the marks, it would take a write to a key that has moved, as if the key were new.
		if err := client.Do(ctx, "client", "pause", failoverTime.Milliseconds(), "write").Err(); err != nil {
			return fmt.Errorf("pause %s: %w", s.Pod.Name, err)
		}
		defer client.ClientUnpause(ctx)
	}
	command := []any{"cluster", "failover"}
	if mode := map[step.Kind]string{step.Promote: "force", step.Takeover: "takeover"}[s.Kind]; mode != "" {
		command = append(command, mode)
	}
	// The operator and an agent may both promote it.
	refusal := client.Do(ctx, command...).Err()
	promoted, err := poll(ctx, failoverTime, func() (bool, error) {
		role, err := client.Do(ctx, "role").Slice()
		if err == nil && role[0] == "master" {
			return true, nil
		}
		return false, errors.Join(refusal, err)
	})
	if err != nil {
		return fmt.Errorf("fail over to %s: %w", s.Pod.Name, err)
	}
	if !promoted {
		return fmt.Errorf("%s was not elected within %s", s.Pod.Name, failoverTime)
	}
	_, err = client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, open := range s.Reopen {
			pipe.Do(ctx, "cluster", "setslot", open.Slot, "migrating", open.Peer)
		}
		return nil
	})
	return err
}

// poll reports whether the condition came true in time.
func poll(ctx context.Context, limit time.Duration, done func() (bool, error)) (bool, error) {
	for deadline := time.Now().Add(limit); time.Now().Before(deadline); {
		if ok, err := done(); ok || err != nil {
			return ok, err
		}
		select {
		case <-ctx.Done():
			return false, ctx.Err()
		case <-time.After(pollInterval):
		}
	}
	return false, nil
}
