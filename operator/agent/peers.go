package agent

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/operator/step"
)

const lookupTimeout = 2 * time.Second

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
