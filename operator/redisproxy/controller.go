// Package redisproxy runs the proxies of each RedisProxy, and gives them their
// RoutingPolicy. It never talks to Redis.
//
// One controller serves both kinds, keyed by the RedisProxy's name, since which
// policy is accepted is a decision about all the policies of one proxy.
package redisproxy

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/bitspan/bitspan/operator/owner"
	"github.com/bitspan/bitspan/operator/pki"
	"github.com/bitspan/bitspan/operator/workload"
)

const (
	// resync is soon enough for every stage of renewing a certificate.
	resync = time.Minute
	// retry follows a pass that was blocked, or that missed a proxy.
	retry = 2 * time.Second
)

// Setting the owner of an orphan takes the right to delete it.
//
// +kubebuilder:rbac:groups=bitspan.dev,resources=redisproxies;routingpolicies;redisclusters,verbs=get;list;watch
// +kubebuilder:rbac:groups=bitspan.dev,resources=redisproxies/status;routingpolicies/status,verbs=update
// +kubebuilder:rbac:groups=apps,resources=deployments,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups=policy,resources=poddisruptionbudgets,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=services,verbs=get;list;watch;create;patch;delete
// +kubebuilder:rbac:groups="",resources=configmaps,verbs=get;list;watch;create;update;delete
// +kubebuilder:rbac:groups="",resources=pods;nodes,verbs=get;list;watch
// +kubebuilder:rbac:groups=events.k8s.io,resources=events,verbs=create;patch

// Reconciler is the controller of RedisProxy and RoutingPolicy.
type Reconciler struct {
	client client.Client
	events events.EventRecorder
	image  workload.Image
	// domain ends the full DNS name of each Service, as cluster.local does.
	domain string
}

// Reconcile makes one pass over the RedisProxy that req names, and the policies that name it.
func (r *Reconciler) Reconcile(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
	again, err := r.pass(ctx, req.NamespacedName)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) {
		// The cache was behind, which is no failure.
		return reconcile.Result{RequeueAfter: 100 * time.Millisecond}, nil
	}
	return reconcile.Result{RequeueAfter: again}, err
}

func (r *Reconciler) pass(ctx context.Context, key client.ObjectKey) (again time.Duration, err error) {
	seen, err := r.observe(ctx, key)
	if err != nil {
		return 0, err
	}
	var done outcome
	if seen.proxy != nil {
		// The policy goes first: it must not wait for the workload.
		if err = r.deliver(ctx, seen, &done); err == nil {
			err = r.ensureWorkload(ctx, seen)
		}
		if errors.Is(err, pki.ErrForeignSecret) {
			err = &blockedError{reasonNameTaken, err.Error()}
		} else if apierrors.IsInvalid(err) || apierrors.IsForbidden(err) {
			err = &blockedError{reasonRefused, err.Error()}
		}
		if err != nil && !errors.As(err, &done.blocked) {
			return 0, err
		}
		again = done.nextPass()
	}
	if err := r.report(ctx, seen, done); err != nil {
		return 0, err
	}
	return again, nil
}

func (o outcome) nextPass() time.Duration {
	for _, d := range o.deliveries {
		if d.serial != o.snapshot.GetSerial() {
			return retry
		}
	}
	if o.blocked != nil {
		return retry
	}
	return resync
}

// deliver stores the snapshot, and pushes it to the running proxies.
func (r *Reconciler) deliver(ctx context.Context, seen *observation, done *outcome) (err error) {
	if done.snapshot, err = r.storeSnapshot(ctx, seen, 0); err != nil {
		return err
	}
	config, err := r.ensureControlCertificates(ctx, seen.proxy)
	if err != nil {
		return err
	}
	done.deliveries = push(ctx, config, done.snapshot, seen.pods)
	var held uint64
	for _, d := range done.deliveries {
		held = max(held, d.serial)
	}
	if held > done.snapshot.GetSerial() {
		// The ConfigMap was put back to an older version, or the clock was.
		if done.snapshot, err = r.storeSnapshot(ctx, seen, held); err != nil {
			return err
		}
		done.deliveries = push(ctx, config, done.snapshot, seen.pods)
	}
	return nil
}

func (r *Reconciler) ensureWorkload(ctx context.Context, seen *observation) error {
	p := seen.proxy
	if err := errors.Join(r.apply(ctx, p, service(p)), r.apply(ctx, p, disruptionBudget(p)), r.ensureClientCertificate(ctx, p)); err != nil {
		return err
	}
	// Until then the nodes may not know the proxy's user, and a proxy that is refused exits.
	if p.Spec.External == nil && (seen.cluster == nil || seen.deployment.Name == "" && !clusterAvailable(seen.cluster)) {
		return nil
	}
	cluster, err := r.findAccess(ctx, seen)
	if err != nil {
		return err
	}
	want, err := deployment(p, cluster, r.image)
	if err != nil {
		return err
	}
	if seen.cluster != nil && seen.cluster.IsBeingRestored() {
		want.Spec.Replicas = new(int32(0))
	}
	if err := r.apply(ctx, p, want); err != nil {
		return err
	}
	seen.deployment = *want
	return r.ensureBinding(ctx, seen)
}

func (r *Reconciler) report(ctx context.Context, seen *observation, done outcome) error {
	for i := range seen.policies {
		p := &seen.policies[i]
		if before, after := p.Status, policyStatus(p, seen, done); !equality.Semantic.DeepEqual(before, after) {
			p.Status = after
			if err := r.writeStatus(ctx, p, before.Conditions, after.Conditions); err != nil {
				return err
			}
		}
	}
	if p := seen.proxy; p != nil {
		if before, after := p.Status, proxyStatus(seen, done); !equality.Semantic.DeepEqual(before, after) {
			p.Status = after
			return r.writeStatus(ctx, p, before.Conditions, after.Conditions)
		}
	}
	return nil
}

// writeStatus also records an event for each condition whose reason has changed.
func (r *Reconciler) writeStatus(ctx context.Context, object client.Object, before, after []metav1.Condition) error {
	if err := r.client.Status().Update(ctx, object); err != nil {
		return client.IgnoreNotFound(err)
	}
	for _, c := range after {
		if old := meta.FindStatusCondition(before, c.Type); old != nil && old.Reason == c.Reason {
			continue
		}
		kind := corev1.EventTypeNormal
		if needsPerson[c.Reason] {
			kind = corev1.EventTypeWarning
		}
		r.events.Eventf(object, nil, kind, c.Reason, c.Type, "%s", owner.Note(fmt.Sprintf("%s is %s: %s", c.Type, c.Status, c.Message)))
	}
	return nil
}
