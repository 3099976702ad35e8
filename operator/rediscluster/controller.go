// Package rediscluster reconciles RedisCluster resources: it observes every node, asks package step what to
// do, records that in status, does it, and starts again. It needs no memory of its own to resume after a crash.
package rediscluster

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/owner"
	"github.com/bitspan/bitspan/operator/redisbackup"
	"github.com/bitspan/bitspan/operator/scope"
	"github.com/bitspan/bitspan/operator/step"
	"github.com/bitspan/bitspan/operator/workload"
)

// +kubebuilder:rbac:groups=bitspan.dev,resources=redisclusters,verbs=get;list;watch
// +kubebuilder:rbac:groups=bitspan.dev,resources=redisclusters/status,verbs=update
// +kubebuilder:rbac:groups=apps,resources=statefulsets,verbs=get;list;watch;create;update;delete
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=get;list;watch;create;update;delete
// +kubebuilder:rbac:groups="",resources=services;secrets,verbs=get;list;watch;create;update;delete
// +kubebuilder:rbac:groups="",resources=pods,verbs=get;list;watch;patch;delete
// +kubebuilder:rbac:groups="",resources=persistentvolumeclaims,verbs=list;patch;delete
// +kubebuilder:rbac:groups="",resources=nodes,verbs=get;list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

const (
	// workers keeps a long step of one cluster from delaying the others.
	workers = 16

	// Kubernetes has no events for what happens inside Redis, so clusters are polled.
	afterStep    = 10 * time.Millisecond
	whileWaiting = 400 * time.Millisecond
	afterFailure = time.Second
	whileIdle    = 5 * time.Second
	// longTime is how long a wait lasts before it is polled like an idle cluster, and how long a step
	// fails before a person is asked to look.
	longTime = time.Minute
	// outageTime is how long slots go unserved before a person is asked to look, whatever the cause.
	// A new cluster gets formingTime, in which hosts are added and images pulled.
	outageTime, formingTime = 2 * time.Minute, 10 * time.Minute
)

// Reconciler runs RedisClusters.
type Reconciler struct {
	client client.Client
	// live reads past the cache: a step must never rest on a pod or a status from before the last step.
	live   client.Reader
	events events.EventRecorder
	image  workload.Image
	// histories holds a *history for each cluster, by its key.
	histories sync.Map
}

// history only paces and reports. No decision depends on it.
type history struct {
	reason      string
	reasonSince time.Time
	// failure is the error of the last step, if it failed.
	failure      error
	failingSince time.Time
	// told holds, by pod, the time of its agent's latest notice that has had an event.
	told map[string]time.Time
}

// Add makes mgr run the controller.
func Add(mgr manager.Manager, guard scope.Guard, image workload.Image) error {
	r := &Reconciler{client: mgr.GetClient(), live: mgr.GetAPIReader(), events: mgr.GetEventRecorder("bitspan-operator"), image: image}
	byLabel := owner.NamedBy(v1alpha1.LabelCluster)
	newSpec := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	return builder.ControllerManagedBy(mgr).
		For(&v1alpha1.RedisCluster{}, newSpec).
		Owns(&appsv1.StatefulSet{}, builder.OnlyMetadata, newSpec).
		Watches(&corev1.Pod{}, byLabel).
		Watches(&v1alpha1.RedisBackup{}, handler.EnqueueRequestsFromMapFunc(redisbackup.ClusterOf)).
		WatchesMetadata(&corev1.Secret{}, byLabel).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		Complete(guard(r))
}

// pass is one turn of observing and acting.
type pass struct {
	*Reconciler
	*history
	cluster *v1alpha1.RedisCluster
	// saved is the status as the API server has it.
	saved *v1alpha1.RedisClusterStatus
	now   time.Time

	objects
	secret  *nodesSecret
	network node.Network
	seen    step.Observation
	// reports and silences hold, by pod, what its agent says and why its server does not answer.
	reports  map[string]*node.Report
	silences map[string]error

	// problems need a person, and pending changes only time. Neither stops a step.
	problems, pending []note
}

type note struct{ reason, message string }

// Reconcile takes at most one step.
func (r *Reconciler) Reconcile(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	cluster := &v1alpha1.RedisCluster{}
	if err := r.live.Get(ctx, request.NamespacedName, cluster); err != nil || cluster.DeletionTimestamp != nil {
		r.histories.Delete(request.NamespacedName)
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	past, _ := r.histories.LoadOrStore(request.NamespacedName, &history{})
	p := &pass{Reconciler: r, history: past.(*history), cluster: cluster, saved: cluster.Status.DeepCopy(), now: time.Now()}
	delay, err := p.run(ctx)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		return reconcile.Result{RequeueAfter: afterStep}, nil
	} else if err != nil {
		// Returning the error would back off for minutes, and a primary may be missing.
		p.fail(ctx, err)
		delay = afterFailure
	}
	return reconcile.Result{RequeueAfter: delay}, nil
}

func (p *pass) run(ctx context.Context) (time.Duration, error) {
	if err := p.listObjects(ctx); err != nil {
		return 0, err
	}
	if err := p.loadSecret(ctx); err != nil {
		return 0, err
	}
	if p.secret.settings == nil {
		return whileIdle, p.report(ctx, step.Step{Kind: step.Wait, Reason: step.ReasonCreatingPods, Message: "no pod can start yet"})
	}
	if err := p.observe(ctx); err != nil {
		return 0, err
	}
	if !p.cluster.Spec.Paused {
		if err := errors.Join(p.keepSettings(ctx), p.keepObjects(ctx)); apierrors.IsConflict(err) || errors.Is(err, errChanged) {
			return afterStep, nil
		} else if err != nil {
			p.problem(reasonRefused, "%v", err)
		}
	}
	p.noteSettings()
	p.announceNotices()

	if err := p.admitBackup(ctx); err != nil {
		return 0, err
	}
	next := p.next(ctx)
	if next.Kind == step.Grow && !p.cluster.Spec.Paused {
		// A StatefulSet that Kubernetes refuses must not starve the repair of the other shards.
		if err := p.grow(ctx, next.Shard, next.Size); apierrors.IsConflict(err) {
			return afterStep, nil
		} else if apierrors.IsAlreadyExists(err) && p.leaving {
			return whileWaiting, nil
		} else if err != nil {
			p.seen.GrowthRefused = err.Error()
			next = p.next(ctx)
		}
	}
	if err := p.report(ctx, next); err != nil {
		return 0, err
	}
	return p.act(ctx, next)
}

func (p *pass) next(ctx context.Context) step.Step {
	if p.restoring() && !p.cluster.Spec.Stopped {
		return p.restore(ctx)
	}
	return step.Next(p.wanted(), p.seen)
}

func (p *pass) wanted() step.Spec {
	spec := p.cluster.Spec
	want := step.Spec{Shards: int(spec.Shards), Replicas: int(*spec.ReplicasPerShard), Stopped: spec.Stopped}
	for _, gap := range step.Summarize(p.seen).Gaps {
		for _, id := range spec.AbandonSlots {
			if id == gapID(p.saved, gap) {
				want.Abandoned = append(want.Abandoned, gap.Owner)
			}
		}
	}
	return want
}

func (p *pass) problem(reason, format string, args ...any) {
	p.problems = append(p.problems, note{reason, fmt.Sprintf(format, args...)})
}

func (p *pass) await(reason, format string, args ...any) {
	p.pending = append(p.pending, note{reason, fmt.Sprintf(format, args...)})
}

func (p *pass) key(name string) client.ObjectKey {
	return client.ObjectKey{Namespace: p.cluster.Namespace, Name: name}
}
