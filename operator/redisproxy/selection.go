package redisproxy

import (
	"cmp"
	"encoding/json"
	"slices"

	"github.com/bitspan/bitspan/internal/controlapi"
	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/policy"
)

// selectPolicy returns the policy that a RedisProxy is to hold, or nil for the
// defaults. The one it holds keeps its place, and stays as it was if an edit
// spoils it. Otherwise the oldest valid candidate wins.
func selectPolicy(held *controlapi.Policy, candidates []v1alpha1.RoutingPolicy) (*controlapi.Policy, error) {
	if i := slices.IndexFunc(candidates, func(c v1alpha1.RoutingPolicy) bool { return string(c.UID) == held.GetUid() }); i >= 0 {
		if !valid(candidates[i]) {
			return held, nil
		}
		return encodePolicy(candidates[i])
	}
	usable := slices.DeleteFunc(slices.Clone(candidates), func(c v1alpha1.RoutingPolicy) bool { return !valid(c) })
	if len(usable) == 0 {
		return nil, nil
	}
	return encodePolicy(slices.MinFunc(usable, func(a, b v1alpha1.RoutingPolicy) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	}))
}

func valid(p v1alpha1.RoutingPolicy) bool {
	_, err := policy.Compile(p.Spec.Spec)
	return err == nil
}

func encodePolicy(p v1alpha1.RoutingPolicy) (*controlapi.Policy, error) {
	spec, err := json.Marshal(p.Spec.Spec)
	return &controlapi.Policy{Name: p.Name, Uid: string(p.UID), Generation: p.Generation, Spec: string(spec)}, err
}
