// Package scope keeps two operators from acting on one resource.
//
// Operators that are limited to the same namespace share a leader's lease
// there. An operator for all namespaces leaves alone each namespace that has an
// operator of its own.
package scope

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

// recheck is how soon a namespace is taken over once its own operator is uninstalled.
const recheck = 30 * time.Second

// namespaced selects the Deployment of an operator that serves its own namespace.
var namespaced = client.MatchingLabels{"bitspan.dev/operator-scope": "namespace"}

// Guard wraps a reconciler so that it sees only this operator's resources.
type Guard func(reconcile.Reconciler) reconcile.Reconciler

// For returns the guard of an operator that is limited to namespace, or that
// serves all namespaces if it is empty.
func For(namespace string, reader client.Reader) Guard {
	return func(next reconcile.Reconciler) reconcile.Reconciler {
		if namespace != "" {
			return next
		}
		return reconcile.Func(func(ctx context.Context, req reconcile.Request) (reconcile.Result, error) {
			var local appsv1.DeploymentList
			if err := reader.List(ctx, &local, client.InNamespace(req.Namespace), namespaced); err != nil {
				return reconcile.Result{}, fmt.Errorf("look for the namespace's own operator: %w", err)
			}
			if len(local.Items) > 0 {
				return reconcile.Result{RequeueAfter: recheck}, nil
			}
			return next.Reconcile(ctx, req)
		})
	}
}
