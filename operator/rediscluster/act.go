package rediscluster

import (
	"context"
	"errors"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/owner"
	"github.com/bitspan/bitspan/operator/step"
)

// act takes the step, and returns how soon to look again.
func (p *pass) act(ctx context.Context, s step.Step) (time.Duration, error) {
	newReason := s.Reason != p.reason
	if newReason {
		p.reason, p.reasonSince = s.Reason, p.now
	}
	if idle := s.Kind == step.Done || s.Kind == step.Hold || p.cluster.Spec.Paused; idle || s.Kind == step.Wait {
		p.failure = nil
		if len(p.pending) > 0 && !p.cluster.Spec.Paused || !idle && p.now.Sub(p.reasonSince) < longTime {
			return whileWaiting, nil
		}
		return whileIdle, nil
	}

	log.FromContext(ctx).Info(s.Message, "step", s.Kind)
	if newReason || s.Kind != step.Move && s.Kind != step.Meet {
		p.event(corev1.EventTypeNormal, s.Reason, string(s.Kind), s.Message)
	}
	var err error
	switch s.Kind {
	case step.Grow: // done before the status was written
	case step.Shrink:
		err = p.shrink(ctx, s.Shard, s.Size)
	case step.Stop:
		err = p.stop(ctx)
	case step.Restart:
		err = p.restart(ctx, s.Pod)
	default:
		err = p.command(ctx, s)
	}
	if err == nil {
		p.failure = nil
	}
	return afterStep, err
}

func (p *pass) command(ctx context.Context, s step.Step) error {
	notes, err := p.network.Take(ctx, s)
	if len(notes) > 0 {
		p.event(corev1.EventTypeWarning, reasonKeyConflict, string(s.Kind), strings.Join(notes, "; "))
	}
	if errors.Is(err, node.ErrNotBegun) {
		p.cluster.Status.Move = nil
		return errors.Join(err, p.saveStatus(ctx))
	}
	if errors.Is(err, node.ErrAtomicRefused) {
		p.event(corev1.EventTypeWarning, reasonAtomicRefused, string(s.Kind), "slots will move the legacy way: "+err.Error())
		p.cluster.Status.AtomicMigrationRefused = owner.Note(err.Error())
		return p.saveStatus(ctx)
	}
	return err
}

func (p *pass) restart(ctx context.Context, pod *step.Pod) error {
	if set := p.sets[pod.Shard]; set != nil && set.Status.ObservedGeneration < set.Generation {
		return nil // the pod would come back as it was
	}
	return p.remove(ctx, p.pods[pod.Name])
}

func (p *pass) grow(ctx context.Context, shard, size int) error {
	if set := p.sets[shard]; set != nil {
		return p.resize(ctx, set, size)
	}
	set, err := p.wantedSet(shard, size)
	if err != nil {
		return err
	}
	return p.client.Create(ctx, set)
}

// shrink deletes the claims first. They last as long as their pods, and a claim left without a pod would be
// taken for one that may hold data.
func (p *pass) shrink(ctx context.Context, shard, size int) error {
	for pod, claim := range p.claims {
		if index, ordinal, _ := p.parsePodName(pod); index == shard && ordinal >= size {
			if err := p.remove(ctx, claim); err != nil {
				return err
			}
		}
	}
	set := p.sets[shard]
	if size == 0 {
		return p.remove(ctx, set)
	}
	return p.resize(ctx, set, size)
}

func (p *pass) resize(ctx context.Context, set *appsv1.StatefulSet, size int) error {
	set.Spec.Replicas = new(int32(size))
	return p.client.Update(ctx, set)
}

// remove deletes the object that was observed, and no successor with its name.
func (p *pass) remove(ctx context.Context, object client.Object) error {
	return client.IgnoreNotFound(p.client.Delete(ctx, object, client.Preconditions{UID: new(object.GetUID())}))
}

func (p *pass) fail(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	log.FromContext(ctx).Info("a step failed, and will be worked out anew", "error", err.Error())
	if p.failure == nil {
		p.failingSince = p.now
		p.event(corev1.EventTypeWarning, reasonStepFailing, "Retry", err.Error())
	}
	p.failure = err
}
