package main

import (
	"context"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// leaseName says what the lease covers, so that operators with the same scope take turns.
func (c *managerCommand) leaseName() string {
	if c.Namespace == "" {
		return "bitspan-operator-all-namespaces"
	}
	return "bitspan-operator"
}

// createLease has the lease deleted with the operator that made it. One that is uninstalled loses its rights before
// it can give the lease up, and the next install would wait for that to run out. The chart cannot hold the lease,
// since all releases in a namespace share it.
func (c *managerCommand) createLease(ctx context.Context, mgr ctrl.Manager) error {
	if c.Deployment == "" || !c.LeaderElect {
		return nil
	}
	namespace, name, _ := strings.Cut(c.Deployment, "/")
	var own appsv1.Deployment
	if err := mgr.GetAPIReader().Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, &own); err != nil {
		return client.IgnoreNotFound(err) // renamed, as by Kustomize: the election makes a lease with no owner
	}
	return client.IgnoreAlreadyExists(mgr.GetClient().Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{
		Namespace: namespace, Name: c.leaseName(),
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "Deployment", Name: name, UID: own.UID}},
	}}))
}
