package rediscluster

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/step"
)

// stop asks all pods to stop at once, as deleting the cluster does, and keeps their StatefulSets and volumes.
func (p *pass) stop(ctx context.Context) error {
	var errs []error
	for _, set := range p.sets {
		if *set.Spec.Replicas > 0 {
			errs = append(errs, p.resize(ctx, set, 0))
		}
	}
	return errors.Join(errs...)
}

// reportStopped reports whether the cluster is down on purpose, and if so says that in place of an outage.
func (p *pass) reportStopped(next step.Step) bool {
	status := &p.cluster.Status
	if next.Reason != step.ReasonStopping && next.Reason != step.ReasonStopped || p.cluster.Spec.Paused && next.Kind == step.Stop {
		// The wait for a missing primary counts from when Available fell, which must be this start and not the stop.
		if meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ClusterStopped) {
			meta.RemoveStatusCondition(&status.Conditions, v1alpha1.ClusterAvailable)
		}
		return false
	}
	why := note{next.Reason, next.Message}
	status.UnservedSlots = nil
	p.setCondition(v1alpha1.ClusterStopped, next.Kind == step.Done, why)
	p.setCondition(v1alpha1.ClusterAvailable, false, why)
	return true
}
