package rediscluster

import (
	"context"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/workload"
)

// asksTooMuch reports whether the StatefulSet makes claims of a size that has been taken back.
func (p *pass) asksTooMuch(set *appsv1.StatefulSet) bool {
	return slices.ContainsFunc(set.Spec.VolumeClaimTemplates, func(claim corev1.PersistentVolumeClaim) bool {
		return claim.Name == dataVolume && p.exceedsSize(&claim)
	})
}

func (p *pass) exceedsSize(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Spec.Resources.Requests.Storage().Cmp(*p.cluster.Spec.Storage.Size) > 0
}

func (p *pass) keepClaim(ctx context.Context, pod string, claim *corev1.PersistentVolumeClaim) error {
	if claim.DeletionTimestamp != nil {
		return nil
	}
	// Its labels come from a claim template, which cannot change.
	if labelled := claim.DeepCopy(); workload.DropInstanceLabel(labelled) {
		return client.IgnoreNotFound(p.client.Patch(ctx, labelled, client.MergeFrom(claim)))
	}
	if claim.Status.Phase == corev1.ClaimBound {
		return p.growClaim(ctx, claim)
	}
	shard, _, _ := p.parsePodName(pod)
	blank := claim.Spec.VolumeName == "" && claim.Spec.DataSource == nil && claim.Spec.DataSourceRef == nil
	if set := p.sets[shard]; set == nil || p.asksTooMuch(set) || !blank || !p.exceedsSize(claim) {
		return nil
	}
	// It never got a volume of the size that was taken back. The next pod makes a new claim.
	if err := p.client.Delete(ctx, claim, client.Preconditions{ResourceVersion: &claim.ResourceVersion}); err != nil || p.pods[pod] == nil {
		return client.IgnoreNotFound(err)
	}
	return p.remove(ctx, p.pods[pod])
}

// growClaim asks for the wanted size. A StatefulSet's claim template cannot change, so a new pod's claim
// also starts small and grows here.
func (p *pass) growClaim(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	size := *p.cluster.Spec.Storage.Size
	tooSmall := claim.Status.Capacity.Storage().Cmp(size) < 0
	if claim.Spec.Resources.Requests.Storage().Cmp(size) < 0 {
		grown := claim.DeepCopy()
		grown.Spec.Resources.Requests[corev1.ResourceStorage] = size
		if err := p.client.Patch(ctx, grown, client.MergeFrom(claim)); apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			if tooSmall {
				p.problem(reasonNotExpandable, "%v", err)
			}
			return nil
		} else if err != nil {
			return err
		}
	}
	if tooSmall {
		p.await(reasonResizing, "waiting for %s to grow to %s", claim.Name, &size)
	}
	return nil
}

// storageSize is the size that every pod's claim has both asked for and got, or nil.
func (p *pass) storageSize() *resource.Quantity {
	var sizes []resource.Quantity
	for _, set := range p.sets {
		for ordinal := range *set.Spec.Replicas {
			claim := p.claims[fmt.Sprint(set.Name, "-", ordinal)]
			if claim == nil || claim.Status.Phase != corev1.ClaimBound {
				return nil
			}
			sizes = append(sizes, *claim.Spec.Resources.Requests.Storage(), *claim.Status.Capacity.Storage())
		}
	}
	if len(sizes) == 0 {
		return nil
	}
	return new(slices.MinFunc(sizes, func(a, b resource.Quantity) int { return a.Cmp(b) }))
}

// reportVolumes warns of the fullest volume. That does not touch Ready: on a small Kubernetes, volumes share a
// disk that is often nearly full.
func (p *pass) reportVolumes() {
	p.cluster.Status.StorageSize = p.storageSize()
	fullest, percent := "", int64(0)
	for _, pod := range slices.Sorted(maps.Keys(p.reports)) {
		if used := p.reports[pod].Volume.Percent(); used > percent {
			fullest, percent = pod, used
		}
	}
	if percent < node.NearlyFullPercent {
		p.setCondition(v1alpha1.ClusterVolumeNearlyFull, false, note{reasonRoom, fmt.Sprintf("no volume is known to be %d%% full", node.NearlyFullPercent)})
	} else {
		p.setCondition(v1alpha1.ClusterVolumeNearlyFull, true, note{reasonNearlyFull, fmt.Sprintf("the volume of %s is %d%% full; raise storage.size", fullest, percent)})
	}
}
