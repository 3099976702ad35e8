package session

import (
	"bytes"
	"errors"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/cluster"
	"github.com/bitspan/bitspan/proxy/link"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/routing"
)

var errReplica = errors.New("a replica could not serve it")

// readingFor says whether a replica may serve a command.
func (s *Session) readingFor(command *planner.Command, keys [][]byte, rules *policy.Policy) reading {
	if !rules.UsesReplicas() || !command.ReadOnly || command.PrimaryOnly || len(keys) == 0 ||
		s.client.Tracking.Mode != client.TrackingOff || s.rights.noReplicas {
		return reading{}
	}
	settings := rules.Decide(s.client.Login.Identity.Name(), command.Name, keys)
	return reading{settings: settings, mayUse: settings.From != policy.Primary}
}

// linkForRead is linkFor for a read that a replica may serve.
func (s *Session) linkForRead(r *request, shard int) *link.Link {
	view := s.course.view
	if !s.course.rules.UsesReplicas() { // the policy has changed, and writes are no longer stamped
		return s.group().Primary(view, shard)
	}
	if s.hazards.written(r) {
		if r.settings.From == policy.Replica {
			return nil
		}
		metrics.FallbackRecentWrite.Count()
		return s.group().Primary(view, shard)
	}
	if r.since.IsZero() {
		r.since = time.Now() // the turn's clock may be older than the answer to a write
	}
	addr, verdict := s.host.Router.Choose(view, shard, r.keyHashes(), r.settings, r.since)
	switch verdict {
	case routing.UseReplica:
		r.onReplica = true
		login := s.client.Login
		login.Replica = true
		return s.host.links.Group(login).To(addr)
	case routing.Wait:
		s.pause(routing.AskAgainAfter)
		return nil
	case routing.Unavailable:
		r.fail(resp.Error(routing.ErrUnavailable.Error()))
		return nil
	default:
		return s.group().Primary(view, shard)
	}
}

// checkReplicaReply accepts a replica's reply once it is sure that it was no miss. While a slot moves, a replica
// answers for the keys that have left as if they had never been.
func (s *Session) checkReplicaReply(r *request) {
	if !r.manyKeys && !r.command.Script && showsKey(r.reply.Front()) {
		s.answered(r, r.reply.Len())
		return
	}
	keys := r.command.Route(reframe(&s.host.reframer, r.wire).Args, nil).Keys
	want := int64(len(keys))
	// The caller may have no right to EXISTS.
	login := cluster.Own(resp.RESP2)
	login.Replica = true
	ask(s.host.links.Group(login).To(r.addr), resp.AppendCommand(nil, resp.Command("EXISTS", keys)), func(reply resp.Value) {
		switch {
		case s.closed:
		case reply.Kind() == resp.Integer && reply.Int() == want:
			s.answered(r, r.reply.Len())
		case reply == nil:
			s.landed(r)
			s.replicaLost(r, false)
		default:
			s.landed(r)
			s.usePrimary(r, metrics.FallbackMiss)
		}
	})
}

// showsKey reports whether a reply that starts so cannot be that for a missing key: it is, or begins with, a positive
// integer or a string that is not empty.
func showsKey(start []byte) bool {
	if kind := resp.Kind(start[0]); kind == resp.Array || kind == resp.Set || kind == resp.Map {
		_, start, _ = bytes.Cut(start, []byte("\n"))
	}
	if len(start) < 2 {
		return false
	}
	kind := resp.Kind(start[0])
	return (kind == resp.Integer || kind == resp.Bulk) && start[1] >= '1' && start[1] <= '9'
}

// replicaRefused deals with a replica's redirect. Its view of the cluster may be old, so it teaches nothing.
func (s *Session) replicaRefused(r *request) {
	s.host.Nodes.Suspect()
	s.usePrimary(r, metrics.FallbackReplicaError)
}

// replicaLost has the router choose again, unless it is this client's login that replicas refuse.
func (s *Session) replicaLost(r *request, loginRefused bool) {
	if r.hops++; loginRefused || r.hops > cluster.EagerHops {
		s.rights.noReplicas = s.rights.noReplicas || loginRefused
		s.usePrimary(r, metrics.FallbackReplicaError)
		return
	}
	s.host.Router.ReplicaFailed(r.addr)
	s.retry(r, errReplica)
}

func (s *Session) usePrimary(r *request, why metrics.Fallback) {
	why.Count()
	r.mayUse = false
	s.retry(r, errReplica)
}
