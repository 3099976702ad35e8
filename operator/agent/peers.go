package agent

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
)

const (
	lookupTimeout = 2 * time.Second
	// lingerTime lets clients be redirected by a former primary, rather than cut off by it.
	lingerTime = 1500 * time.Millisecond
)

// awaitGate returns when the server may start.
func (a *agent) awaitGate(ctx context.Context) error {
	saved, err := a.readTable()
	if err != nil {
		return err
	}
	me := step.Start{ID: saved.id, Slots: saved.Slots, IP: a.IP, Shard: a.Shard, Files: a.files()}
	replicas := 0
	for _, peer := range saved.Peers {
		if peer.PrimaryID == saved.id {
			replicas++
		}
	}
	a.showGate(me, "looking at the other nodes")
	said := ""
	for began := time.Now(); ; {
		settings, _, err := a.readSettings()
		if err != nil {
			return err
		}
		me.Replicas = min(replicas, max(settings.Replicas, settings.Surplus[a.Shard]))
		peers, lookupErr := a.findPeers(ctx, saved.Node)
		me.Waited = time.Since(began)
		next := step.Gate(me, peers)
		if next.Kind == step.Done && lookupErr != nil && saved.id == "" && me.Waited < step.ElectionTime {
			next = step.Step{Kind: step.Wait, Message: lookupErr.Error()}
		}
		if next.Kind == step.Done && ctx.Err() == nil {
			return a.readdress(saved, peers)
		}
		a.showGate(me, next.Message)
		a.take(ctx, next, &said)
		if !pause(ctx, checkInterval) {
			return ctx.Err()
		}
	}
}

func (a *agent) showGate(me step.Start, why string) {
	if len(me.Slots) > 0 {
		a.update(func(r *node.Report) { r.Gate = why })
	}
}

// take carries out a step, and logs it unless it is the one last said.
func (a *agent) take(ctx context.Context, s step.Step, said *string) {
	if s.Message != *said {
		a.Logger.Info(s.Message)
		*said = s.Message
	}
	if s.Pod == nil {
		return
	}
	if _, err := a.network.Take(ctx, s); err != nil {
		a.Logger.Warn("the step failed", "error", err)
	}
}

// readdress gives the server its peers' present addresses, which the bus cannot learn if all have changed.
// A primary that is not found gets none: the replica would copy any node that now has the old one.
func (a *agent) readdress(saved table, peers []*step.Pod) error {
	ips := map[string]string{}
	if saved.PrimaryID != "" {
		ips[saved.PrimaryID] = ""
	}
	for _, peer := range peers {
		ips[peer.ID] = peer.IP
	}
	if text := node.Readdress(saved.text, ips); text != saved.text {
		return writeFile(a.dataFile(tableFile), []byte(text))
	}
	return nil
}

// findPeers observes the other pods that DNS lists or that the view has an address for, since either can be
// behind. The error is that of DNS.
func (a *agent) findPeers(ctx context.Context, view *step.Node) ([]*step.Pod, error) {
	lookup, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	ips, err := net.DefaultResolver.LookupHost(lookup, a.Cluster)
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		err = nil
	}
	for _, peer := range view.Peers {
		ips = append(ips, peer.IP)
	}
	slices.Sort(ips)

	var pods []*step.Pod
	var wg sync.WaitGroup
	for _, ip := range slices.Compact(ips) {
		if ip != "" && ip != a.IP {
			pod := &step.Pod{IP: ip}
			pods = append(pods, pod)
			wg.Go(func() { _, _ = a.network.Observe(ctx, pod) }) // the phase says how far it got
		}
	}
	wg.Wait()
	// A pod with addresses of two families answers twice.
	seen := map[string]bool{a.Pod: true}
	return slices.DeleteFunc(pods, func(p *step.Pod) bool {
		skip := p.Phase < step.Starting || seen[p.Name]
		seen[p.Name] = true
		return skip
	}), err
}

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
