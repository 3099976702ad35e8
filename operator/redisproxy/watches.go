package redisproxy

import (
	"context"
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/log"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/owner"
	"github.com/bitspan/bitspan/operator/scope"
	"github.com/bitspan/bitspan/operator/workload"
)

// workers keeps a proxy that does not answer from delaying other RedisProxies.
const workers = 8

// Add makes mgr run the controller, on a Kubernetes with this DNS domain.
func Add(mgr manager.Manager, guard scope.Guard, image workload.Image, domain string) error {
	r := &Reconciler{client: mgr.GetClient(), events: mgr.GetEventRecorder("bitspan-operator"), image: image, domain: domain}
	newSpec := builder.WithPredicates(predicate.GenerationChangedPredicate{})
	byLabel := owner.NamedBy(v1alpha1.LabelProxy)
	return builder.ControllerManagedBy(mgr).
		For(&v1alpha1.RedisProxy{}, newSpec).
		Owns(&appsv1.Deployment{}).
		Owns(&corev1.Service{}).
		Owns(&policyv1.PodDisruptionBudget{}, newSpec).
		Owns(&corev1.ConfigMap{}, builder.OnlyMetadata).
		WatchesMetadata(&corev1.Secret{}, byLabel).
		WatchesMetadata(&corev1.Secret{}, handler.EnqueueRequestsFromMapFunc(r.proxiesNear), builder.WithPredicates(predicate.NewPredicateFuncs(isNodesSecret))).
		Watches(&corev1.Pod{}, byLabel).
		Watches(&v1alpha1.RoutingPolicy{}, handler.EnqueueRequestsFromMapFunc(proxyOfPolicy), newSpec).
		Watches(&v1alpha1.RedisCluster{}, handler.EnqueueRequestsFromMapFunc(r.proxiesNear), onUpdate(clusterChanged)).
		Watches(&corev1.Node{}, handler.EnqueueRequestsFromMapFunc(r.proxiesNear), onUpdate(zoneChanged)).
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		Complete(guard(r))
}

func request(namespace, name string) reconcile.Request {
	return reconcile.Request{NamespacedName: client.ObjectKey{Namespace: namespace, Name: name}}
}

func proxyOfPolicy(_ context.Context, object client.Object) []reconcile.Request {
	return []reconcile.Request{request(object.GetNamespace(), object.(*v1alpha1.RoutingPolicy).Spec.ProxyRef.Name)}
}

// proxiesNear returns the proxies in object's namespace, or all if it has none.
func (r *Reconciler) proxiesNear(ctx context.Context, object client.Object) (requests []reconcile.Request) {
	var proxies v1alpha1.RedisProxyList
	if err := r.client.List(ctx, &proxies, client.InNamespace(object.GetNamespace())); err != nil {
		log.FromContext(ctx).Error(err, "listing proxies; they catch up at their next resync")
	}
	for i := range proxies.Items {
		requests = append(requests, request(proxies.Items[i].Namespace, proxies.Items[i].Name))
	}
	return requests
}

// onUpdate passes every creation and deletion, and the updates that matter.
func onUpdate[T client.Object](matters func(before, after T) bool) builder.Predicates {
	return builder.WithPredicates(predicate.Funcs{UpdateFunc: func(e event.UpdateEvent) bool {
		return matters(e.ObjectOld.(T), e.ObjectNew.(T))
	}})
}

func clusterChanged(before, after *v1alpha1.RedisCluster) bool {
	return before.Generation != after.Generation || clusterAvailable(before) != clusterAvailable(after) ||
		before.IsBeingRestored() != after.IsBeingRestored() || !maps.Equal(nodeZones(before), nodeZones(after))
}

// isNodesSecret passes the Secret whose password the binding follows.
func isNodesSecret(secret client.Object) bool {
	cluster := v1alpha1.RedisCluster{ObjectMeta: metav1.ObjectMeta{Name: secret.GetLabels()[v1alpha1.LabelCluster]}}
	return secret.GetName() == cluster.NodesSecretName()
}

func zoneChanged(before, after *corev1.Node) bool {
	return before.Labels[corev1.LabelTopologyZone] != after.Labels[corev1.LabelTopologyZone]
}
