package agent

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
)

// lingerTime lets clients be redirected by a former primary, rather than cut off by it.
const lingerTime = 1500 * time.Millisecond

// handOver makes a replica the primary, if this node is one, so that stopping loses no write.
func (a *agent) handOver(ctx context.Context) {
	a.announceStop()
	ctx, cancel := context.WithTimeout(ctx, a.HandoverTime)
	defer cancel()
	said := ""
	for wasPrimary := false; ; wasPrimary = true {
		id, state, err := node.Read(ctx, a.local)
		switch {
		case err != nil && !isTimeout(err):
			return // it is loading, or has ended
		case err != nil:
		case state.PrimaryID != "":
			if wasPrimary {
				pause(ctx, lingerTime)
			}
			return
		default:
			peers, _ := a.findPeers(ctx, state)
			next := step.Handover(&step.Pod{ID: id, Node: state}, peers)
			if next.Kind == step.Done {
				return
			}
			a.take(ctx, next, &said)
		}
		if !pause(ctx, checkInterval) {
			a.Logger.Warn("stopping without a handover")
			return
		}
	}
}

func isTimeout(err error) bool {
	timeout, ok := errors.AsType[net.Error](err)
	return ok && timeout.Timeout()
}
