package redisproxy

import (
	"cmp"
	"context"
	"errors"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

// observation is all that bears on one RedisProxy.
type observation struct {
	// policies are those that name the proxy, whether or not it exists.
	policies []v1alpha1.RoutingPolicy
	// proxy and cluster are nil if they do not exist. An external cluster has no resource.
	proxy   *v1alpha1.RedisProxy
	cluster *v1alpha1.RedisCluster
	// deployment is zero until the proxy has one.
	deployment appsv1.Deployment
	// bound is set once this pass has written the binding's Secret.
	bound bool
	pods  []corev1.Pod
	// hosts share memory with the cache.
	hosts []corev1.Node
}

func (r *Reconciler) observe(ctx context.Context, key client.ObjectKey) (*observation, error) {
	var policies v1alpha1.RoutingPolicyList
	if err := r.client.List(ctx, &policies, client.InNamespace(key.Namespace)); err != nil {
		return nil, err
	}
	seen := &observation{policies: slices.DeleteFunc(policies.Items, func(p v1alpha1.RoutingPolicy) bool {
		return p.Spec.ProxyRef.Name != key.Name || p.DeletionTimestamp != nil
	})}

	var proxy v1alpha1.RedisProxy
	if err := r.client.Get(ctx, key, &proxy); err != nil || proxy.DeletionTimestamp != nil {
		return seen, client.IgnoreNotFound(err)
	}
	var (
		cluster    v1alpha1.RedisCluster
		deployment appsv1.Deployment
		pods       corev1.PodList
		hosts      corev1.NodeList
	)
	get := func(name string, into client.Object) error {
		if name == "" {
			return nil
		}
		return client.IgnoreNotFound(r.client.Get(ctx, client.ObjectKey{Namespace: key.Namespace, Name: name}, into))
	}
	if err := errors.Join(
		get(proxy.Spec.ClusterRef.Name, &cluster),
		get(proxy.Name+workloadSuffix, &deployment),
		r.client.List(ctx, &pods, client.InNamespace(key.Namespace), client.MatchingLabels(selector(&proxy))),
		r.client.List(ctx, &hosts, client.UnsafeDisableDeepCopy),
	); err != nil {
		return nil, err
	}
	// In order, so that a message that names one pod does not change at each pass.
	slices.SortFunc(pods.Items, func(a, b corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	seen.proxy, seen.pods, seen.hosts = &proxy, pods.Items, hosts.Items
	if cluster.Name != "" {
		seen.cluster = &cluster
	}
	if metav1.IsControlledBy(&deployment, &proxy) {
		seen.deployment = deployment
	}
	return seen, nil
}
