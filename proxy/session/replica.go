package session

import (
	"bytes"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

// offerReplicas lets a replica serve the requests of a command, if the policy does.
func (s *Session) offerReplicas(command *planner.Command, keys [][]byte, rules *policy.Policy, requests ...*request) {
	if !rules.UsesReplicas() || len(keys) == 0 || s.rights.noReplicas || s.client.BarsReplicas(command, planner.Forward) != "" {
		return
	}
	settings := rules.Decide(s.client.Login.Identity.Name(), command.Name, keys)
	for _, r := range requests {
		r.mayUse, r.settings, r.since = settings.From != policy.Primary, settings, time.Time{}
	}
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
	strict := r.settings.From == policy.Replica
	if strict && r.since.IsZero() {
		r.since = time.Now() // the turn's clock may be older than the answer to a write
	}
	addr, verdict := s.host.Router.Choose(view, shard, r.keyHashes(), r.settings, r.since)
	switch verdict {
	case replicas.UseReplica:
		to := s.replicaGroup(r).To(addr)
		if to.Suspect() && !strict {
			metrics.FallbackReplicaError.Count()
			return s.group().Primary(view, shard)
		}
		r.onReplica = true
		return to
	case replicas.Wait:
		s.pause(replicas.AskAgainAfter)
		return nil
	case replicas.Unavailable:
		r.fail(replicas.ErrUnavailable)
		return nil
	default:
		return s.group().Primary(view, shard)
	}
}

// replicaLogin is login for a link that carries r, or a question about it, to a replica.
func replicaLogin(login link.Login, r *request) link.Login {
	login.Replica, login.Patient = true, r.settings.From == policy.Replica
	return login
}

// replicaGroup is group for a read from a replica.
func (s *Session) replicaGroup(r *request) *link.Group {
	if login := replicaLogin(s.client.Login, r); !s.replicaLinks.Current() || s.replicaLinks.Login() != login {
		s.replicaLinks = s.host.engine.Sender.Links.Group(login)
	}
	return s.replicaLinks
}

// checkReplicaReply accepts a replica's reply once it is sure that it was no miss. While a slot moves, a replica
// answers for the keys that have left as if they had never been.
func (s *Session) checkReplicaReply(r *request) {
	if !r.manyKeys && !r.command.Script && showsKey(r.reply.Front()) {
		s.answered(r, r.reply.Len())
		return
	}
	if !r.manyKeys && r.command.NullIsMiss && resp.Value(r.reply.Bytes()).IsNull() {
		s.landed(r)
		s.usePrimary(r, metrics.FallbackMiss)
		return
	}
	keys := r.command.Route(r.args(), nil).Keys
	want := int64(len(keys))
	// The caller may have no right to EXISTS.
	to := s.host.engine.Sender.Links.Group(replicaLogin(s.client.Login.Own(), r)).To(r.addr)
	ask(to, resp.AppendCommand(nil, resp.Command("EXISTS", keys)), func(reply resp.Value) {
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

// replicaRefused deals with a replica's redirect or its "later". Its view of the cluster may be old, so it teaches nothing.
func (s *Session) replicaRefused(r *request, kind nodes.RedirectKind) {
	s.host.Nodes.Suspect()
	// After MOVED it may be following another primary. If it came back before the next sample, it would miss keys
	// until its resync, and then confirm that it has them.
	if kind == nodes.Later || kind == nodes.Moved {
		s.host.Router.ReplicaFailed(r.addr)
	}
	if kind == nodes.Later {
		s.replicaLost(r, false)
		return
	}
	s.usePrimary(r, metrics.FallbackReplicaError)
}

// replicaLost has the router choose again, unless it is this client's login that replicas refuse.
func (s *Session) replicaLost(r *request, loginRefused bool) {
	s.rights.noReplicas = s.rights.noReplicas || loginRefused
	r.Hops, r.since = r.Hops+1, time.Time{}
	switch strict := r.settings.From == policy.Replica; {
	case loginRefused, !strict && r.Hops > 1:
		s.usePrimary(r, metrics.FallbackReplicaError)
	case strict && r.Hops > nodes.EagerHops:
		metrics.Errors.WithLabelValues("no_fresh_replica").Inc()
		r.fail(replicas.ErrUnavailable)
	default:
		s.retry(r)
	}
}

func (s *Session) usePrimary(r *request, why metrics.Fallback) {
	why.Count()
	r.mayUse = false
	s.retry(r)
}
