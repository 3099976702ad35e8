// Package redisbackup takes the backups that RedisBackup resources ask for, and makes and deletes those of
// each RedisCluster's schedule. It changes no cluster: it waits until that cluster's own controller, which then
// starts no move of slots, has named the backup in status.backup.
package redisbackup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubewait "k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/bitspan/bitspan/internal/agentapi"
	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/backup"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/owner"
	"github.com/bitspan/bitspan/operator/scope"
	"github.com/bitspan/bitspan/operator/step"
)

// +kubebuilder:rbac:groups=bitspan.dev,resources=redisbackups,verbs=get;list;watch;create;delete
// +kubebuilder:rbac:groups=bitspan.dev,resources=redisbackups/status,verbs=update

const (
	// workers is the number of clusters that can be backed up at once, since an attempt takes one pass.
	workers      = 32
	whileWaiting = time.Second
)

// controllers is what the two controllers share.
type controllers struct {
	client client.Client
	// live reads past the cache, which could have a backup taken twice.
	live   client.Reader
	events events.EventRecorder
}

// Add makes mgr run the controllers of backups and of schedules, and serve their metrics.
func Add(mgr manager.Manager, guard scope.Guard) error {
	c := &controllers{client: mgr.GetClient(), live: mgr.GetAPIReader(), events: mgr.GetEventRecorder("bitspan-operator")}
	newSpec := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	options := controller.Options{MaxConcurrentReconciles: workers}
	return errors.Join(
		builder.ControllerManagedBy(mgr).For(&v1alpha1.RedisBackup{}, newSpec).WithOptions(options).
			Complete(guard(reconcile.Func(c.reconcileBackup))),
		builder.ControllerManagedBy(mgr).Named("backupschedule").For(&v1alpha1.RedisCluster{}, newSpec).WithOptions(options).
			Watches(&v1alpha1.RedisBackup{}, handler.EnqueueRequestsFromMapFunc(ClusterOf)).
			Complete(guard(reconcile.Func(c.reconcileSchedule))),
		metrics.Registry.Register(collector{mgr.GetCache()}),
	)
}

// ClusterOf passes a RedisBackup's events to its cluster.
func ClusterOf(_ context.Context, object client.Object) []reconcile.Request {
	return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: object.GetNamespace(), Name: object.(*v1alpha1.RedisBackup).Spec.ClusterRef.Name}}}
}

// pass is one turn of observing and acting on a backup.
type pass struct {
	*controllers
	observation
	network node.Network
}

func (c *controllers) reconcileBackup(ctx context.Context, request reconcile.Request) (reconcile.Result, error) {
	b := &v1alpha1.RedisBackup{}
	if err := c.live.Get(ctx, request.NamespacedName, b); err != nil || b.Status.FinishedAt != nil || b.DeletionTimestamp != nil {
		return reconcile.Result{}, client.IgnoreNotFound(err)
	}
	p := &pass{controllers: c, observation: observation{now: time.Now(), backup: b}}
	if err := p.observe(ctx); err != nil {
		return reconcile.Result{}, err
	}
	d := next(p.observation)
	if d.action == attempt {
		d = p.attempt(ctx, d)
	}
	if d.action == fail && b.Status.Attempts > 0 {
		p.discard(ctx)
	}
	if err := p.report(ctx, d); client.IgnoreNotFound(err) != nil && !apierrors.IsConflict(err) {
		return reconcile.Result{}, err
	}
	return reconcile.Result{RequeueAfter: whileWaiting}, nil
}

func (p *pass) observe(ctx context.Context) error {
	cluster, secret := &v1alpha1.RedisCluster{}, &corev1.Secret{}
	if err := p.live.Get(ctx, client.ObjectKey{Namespace: p.backup.Namespace, Name: p.backup.Spec.ClusterRef.Name}, cluster); err != nil {
		return client.IgnoreNotFound(err)
	}
	p.cluster = cluster
	if err := p.live.Get(ctx, client.ObjectKey{Namespace: cluster.Namespace, Name: cluster.NodesSecretName()}, secret); err != nil {
		return client.IgnoreNotFound(err)
	}
	var settings node.Settings
	err := json.Unmarshal(secret.Data[v1alpha1.NodesSettingsKey], &settings)
	if err != nil {
		return fmt.Errorf("read Secret %s: %w", secret.Name, err)
	}
	if p.network, err = node.NewNetwork(cluster.NodesHost(), v1alpha1.NodePort, v1alpha1.NodeAgentPort, settings); err != nil {
		return err
	}
	if p.pods, err = p.listPods(ctx, cluster); err != nil {
		return err
	}
	reports := make([]*node.Report, len(p.pods))
	var wg sync.WaitGroup
	for i, pod := range p.pods {
		wg.Go(func() { reports[i], _ = p.network.Observe(ctx, pod) }) // the phase says how far it got
	}
	wg.Wait()
	if i := slices.IndexFunc(reports, func(r *node.Report) bool { return r != nil && !r.Transfers() }); i >= 0 {
		p.tooOld = p.pods[i].Name
	}
	return nil
}

// listPods returns the cluster's pods that have an address, in order.
func (c *controllers) listPods(ctx context.Context, cluster *v1alpha1.RedisCluster) (pods []*step.Pod, err error) {
	var list corev1.PodList
	err = c.client.List(ctx, &list, client.InNamespace(cluster.Namespace), client.MatchingLabels{v1alpha1.LabelCluster: cluster.Name})
	for i := range list.Items {
		if pod := &list.Items[i]; pod.Status.PodIP != "" {
			ready := slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			})
			pods = append(pods, &step.Pod{Name: pod.Name, IP: pod.Status.PodIP, Ready: ready, Terminating: pod.DeletionTimestamp != nil})
		}
	}
	slices.SortFunc(pods, func(a, b *step.Pod) int { return strings.Compare(a.Name, b.Name) })
	return pods, err
}

// attempt tries the backup, and says what follows from how that went.
func (p *pass) attempt(ctx context.Context, begin decision) decision {
	status, before := &p.backup.Status, p.backup.Status.Attempts
	at := location(p.cluster, p.backup)
	agents, folder, err := Reach(ctx, p.live, p.cluster, at)
	if errors.Is(err, ErrBadCredentials) {
		return decide(fail, reasonStoreRefused, "%v", err)
	} else if err != nil {
		return p.await("%v", err)
	}
	manifest, err := p.take(ctx, agents, folder, begin)
	switch {
	case err == nil:
		var size int64
		for _, file := range manifest.GetFiles() {
			size, status.Keys = size+file.GetSize(), status.Keys+file.GetKeys()
		}
		status.URL, status.Size, status.TakenAt = at.URL, roundUp(size), new(metav1.NewTime(manifest.GetTakenAt().AsTime()))
		return decide(done, reasonComplete, "%d keys of %d shards are stored", status.Keys, len(manifest.GetFiles()))
	case errors.Is(err, backup.ErrRefused):
		return decide(fail, reasonStoreRefused, "%v", err)
	case errors.Is(err, backup.ErrNotYet) && status.Attempts == before:
		return p.await("%v", err)
	}
	status.Attempts = before + 1
	return decide(wait, reasonRetrying, "attempt %d of %d failed: %v", status.Attempts, maxAttempts, err)
}

// take counts the attempt in the status before it pauses any write.
func (p *pass) take(ctx context.Context, agents backup.Agents, folder *agentapi.Folder, begin decision) (*agentapi.Manifest, error) {
	// This finds a backup that was whole when the operator stopped, and a store that would refuse the files.
	caller := begin.shards[0].Primary
	if manifest, err := agents.ReadManifest(ctx, caller, folder); !errors.Is(err, backup.ErrNotWhole) {
		return manifest, err
	}
	if p.backup.Status.Attempts > 0 {
		if err := agents.Remove(ctx, caller, folder); err != nil {
			return nil, err
		}
	}
	wanted, stop := p.whileWanted(ctx)
	defer stop()
	try, err := backup.Prepare(wanted, agents, p.network, begin.shards, folder)
	if err != nil {
		return nil, err
	}
	defer try.Close()
	p.backup.Status.Attempts++
	if err := p.report(ctx, begin); err != nil {
		return nil, err
	}
	if err := try.Begin(); err != nil {
		return nil, err
	}
	manifest, err := try.Finish()
	if err != nil {
		if wanted.Err() != nil && ctx.Err() == nil {
			p.discard(ctx)
		}
		return nil, err
	}
	manifest.Cluster = client.ObjectKeyFromObject(p.cluster).String()
	return manifest, agents.WriteManifest(ctx, caller, folder, manifest)
}

// whileWanted returns a context that ends when the backup's resource is deleted.
func (p *pass) whileWanted(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	key, uid := client.ObjectKeyFromObject(p.backup), p.backup.UID
	go kubewait.UntilWithContext(ctx, func(ctx context.Context) {
		var b v1alpha1.RedisBackup
		if err := p.client.Get(ctx, key, &b); apierrors.IsNotFound(err) || err == nil && (b.UID != uid || b.DeletionTimestamp != nil) {
			cancel()
		}
	}, whileWaiting)
	return ctx, cancel
}

// discard removes what failed attempts have left, if the store can be reached. It does no harm there, since
// it has no manifest.
func (p *pass) discard(ctx context.Context) {
	i := slices.IndexFunc(p.pods, func(pod *step.Pod) bool { return pod.Node != nil })
	if i < 0 || p.cluster.Spec.Backup == nil {
		return
	}
	agents, folder, err := Reach(ctx, p.live, p.cluster, location(p.cluster, p.backup))
	if err == nil {
		err = agents.Remove(ctx, p.pods[i], folder)
	}
	if err != nil {
		p.event(p.backup, corev1.EventTypeWarning, "NotRemoved", fmt.Sprintf("unfinished files may be left in the store: %v", err))
	}
}

func (p *pass) report(ctx context.Context, d decision) error {
	b, before := p.backup, p.backup.Status.DeepCopy()
	reason, message, _ := p.state()
	changed := reason != d.reason || d.reason == reasonRetrying && message != d.message
	if changed { // so that the condition's time is that of its reason
		meta.RemoveStatusCondition(&b.Status.Conditions, v1alpha1.BackupComplete)
	}
	owner.SetCondition(&b.Status.Conditions, b.Generation, v1alpha1.BackupComplete, d.action == done, d.reason, d.message)
	owner.SetCondition(&b.Status.Conditions, b.Generation, v1alpha1.BackupFailed, d.action == fail, d.reason, d.message)
	if d.action == done || d.action == fail {
		b.Status.FinishedAt = new(metav1.Now())
	}
	if equality.Semantic.DeepEqual(before, &b.Status) && d.action != attempt {
		return nil
	}
	if err := p.client.Status().Update(ctx, b); err != nil || !changed {
		return err
	}
	kind := corev1.EventTypeNormal
	if d.action == fail || d.reason == reasonRetrying {
		kind = corev1.EventTypeWarning
	}
	p.event(b, kind, d.reason, d.message)
	return nil
}

func (c *controllers) event(object client.Object, kind, reason, message string) {
	c.events.Eventf(object, nil, kind, reason, "Backup", "%s", owner.Note(message))
}

// roundUp keeps a size short enough to read.
func roundUp(size int64) *resource.Quantity {
	unit := int64(1 << 10)
	for size > unit*10000 {
		unit <<= 10
	}
	return resource.NewQuantity((size+unit-1)/unit*unit, resource.BinarySI)
}
