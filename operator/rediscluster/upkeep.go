package rediscluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/owner"
	"github.com/bitspan/bitspan/operator/workload"
)

// pinAgentImage keeps the agent that the cluster has, unless the spec names another. The StatefulSets tell which
// that is when the status is new, as after a restore from a backup, or else the pods, whose images webhooks may rename.
func (p *pass) pinAgentImage() {
	status := &p.cluster.Status
	status.AgentImage = cmp.Or(p.cluster.Spec.AgentImage, status.AgentImage)
	pin := func(pod *corev1.PodSpec) {
		if installer := workload.Container(pod.InitContainers, agentContainer); installer != nil {
			status.AgentImage = cmp.Or(status.AgentImage, installer.Image)
		}
	}
	for _, set := range p.sets {
		pin(&set.Spec.Template.Spec)
	}
	for _, pod := range p.pods {
		if pod.DeletionTimestamp == nil {
			pin(&pod.Spec)
		}
	}
	status.AgentImage = cmp.Or(status.AgentImage, p.image.Name)
}

// checkOwner keeps the operator from taking over what is not this cluster's.
func (p *pass) checkOwner(object client.Object) error {
	if owner.MayKeep(p.cluster, v1alpha1.LabelCluster, object) {
		return nil
	}
	return fmt.Errorf("%s exists and is not this RedisCluster's; delete it, or give the RedisCluster another name", object.GetName())
}

// keep creates the object as it is given, or reads it and lets update correct it.
func (p *pass) keep(ctx context.Context, object client.Object, update func()) error {
	owners := slices.Clone(object.GetOwnerReferences())
	_, err := controllerutil.CreateOrUpdate(ctx, p.client, object, func() error {
		if err := p.checkOwner(object); err != nil {
			return err
		}
		object.SetOwnerReferences(owners)
		update()
		return nil
	})
	return client.IgnoreAlreadyExists(err) // the cache was behind
}

// keepObjects makes the changes that restart nothing, and so need no step.
func (p *pass) keepObjects(ctx context.Context) error {
	service := nodesService(p.cluster)
	errs := []error{p.keep(ctx, service, func() {
		service.Spec.Selector, service.Spec.PublishNotReadyAddresses = selector(p.cluster), true
	})}
	for _, shard := range slices.Sorted(maps.Keys(p.sets)) {
		errs = append(errs, p.keepShard(ctx, shard, p.sets[shard]))
	}
	for _, pod := range slices.Sorted(maps.Keys(p.claims)) {
		errs = append(errs, p.keepClaim(ctx, pod, p.claims[pod]))
	}
	return errors.Join(errs...)
}

func (p *pass) keepShard(ctx context.Context, shard int, set *appsv1.StatefulSet) error {
	if p.asksTooMuch(set) {
		// A claim template cannot change. The next StatefulSet adopts the pods, which keep running.
		err := p.client.Delete(ctx, set, client.Preconditions{UID: &set.UID}, client.PropagationPolicy(metav1.DeletePropagationOrphan))
		return cmp.Or(client.IgnoreNotFound(err), errChanged)
	}
	want, err := p.wantedSet(shard, 0)
	if err != nil {
		return err
	}
	stale := set.Spec.Template.Annotations[annotationTemplate] != templateRevision(p.cluster)
	if stale || !equality.Semantic.DeepEqual(set.OwnerReferences, want.OwnerReferences) {
		updated := set.DeepCopy()
		updated.OwnerReferences = want.OwnerReferences
		if stale {
			updated.Spec.Template = want.Spec.Template
		}
		if err := p.client.Update(ctx, updated); err != nil {
			return err
		}
		// The pods were judged by the old template, so the step must be worked out again.
		return errChanged
	}
	budget := disruptionBudget(p.cluster, set)
	spec := budget.Spec.DeepCopy()
	return p.keep(ctx, budget, func() { budget.Spec = *spec })
}

// errChanged ends a pass whose observation it has made stale.
var errChanged = errors.New("a StatefulSet has changed")
