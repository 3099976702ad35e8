// Package owner holds what the controllers do alike for the resource that owns their objects: telling which
// objects are its own, and reporting on it. It decides nothing about Redis or about proxies.
package owner

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

// References has an object deleted with its owner. They do not block that deletion, which would take the
// right to set the owner's finalizers.
func References(owner client.Object, kind string) []metav1.OwnerReference {
	return []metav1.OwnerReference{{
		APIVersion: v1alpha1.GroupVersion.String(), Kind: kind, Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true),
	}}
}

// MayKeep reports whether the object is new or the owner's. One with the owner's name under the label and no
// controller is the owner's, as after a restore from a backup or `kubectl delete --cascade=orphan`.
func MayKeep(owner client.Object, label string, object client.Object) bool {
	orphan := metav1.GetControllerOf(object) == nil && object.GetLabels()[label] == owner.GetName()
	return object.GetResourceVersion() == "" || orphan || metav1.IsControlledBy(object, owner)
}

// NamedBy passes an object's events to the owner whose name it has under the label.
func NamedBy(label string) handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(_ context.Context, object client.Object) []reconcile.Request {
		if name := object.GetLabels()[label]; name != "" {
			return []reconcile.Request{{NamespacedName: client.ObjectKey{Namespace: object.GetNamespace(), Name: name}}}
		}
		return nil
	})
}

// SetCondition cuts a long message, for which the API server would refuse the whole status.
func SetCondition(conditions *[]metav1.Condition, generation int64, kind string, holds bool, reason, message string) {
	status := metav1.ConditionFalse
	if holds {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(conditions, metav1.Condition{
		Type: kind, Status: status, Reason: reason, Message: fmt.Sprintf("%.2000s", message), ObservedGeneration: generation,
	})
}

// Note cuts a message to what an event takes, which is 1024 bytes. A character has at most four.
func Note(message string) string { return fmt.Sprintf("%.256s", message) }
