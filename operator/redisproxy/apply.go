package redisproxy

import (
	"context"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/owner"
)

const fieldOwner = client.FieldOwner("bitspan-operator")

// blockedError is a state that a person or another controller must end. It is
// reported in status, not retried as a failure.
type blockedError struct{ reason, message string }

func (e *blockedError) Error() string { return e.message }

// checkOwner keeps the operator from taking over an object that is not p's.
func checkOwner(p *v1alpha1.RedisProxy, kind string, object client.Object) error {
	if owner.MayKeep(p, v1alpha1.LabelProxy, object) {
		return nil
	}
	return &blockedError{reasonNameTaken,
		fmt.Sprintf("%s %s exists and is not this RedisProxy's; delete it, or give the RedisProxy another name", kind, object.GetName())}
}

// apply sets the fields of want on the server, keeps those that others set, and
// leaves the result in want.
func (r *Reconciler) apply(ctx context.Context, p *v1alpha1.RedisProxy, want client.Object) error {
	kind, err := r.client.GroupVersionKindFor(want)
	if err != nil {
		return err
	}
	existing := reflect.New(reflect.TypeOf(want).Elem()).Interface().(client.Object)
	if err := r.client.Get(ctx, client.ObjectKeyFromObject(want), existing); client.IgnoreNotFound(err) != nil {
		return err
	}
	if err := checkOwner(p, kind.Kind, existing); err != nil {
		return err
	}

	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(want)
	if err != nil {
		return err
	}
	delete(fields, "status")
	object := &unstructured.Unstructured{Object: fields}
	object.SetGroupVersionKind(kind)
	if err := r.client.Apply(ctx, client.ApplyConfigurationFromUnstructured(object), fieldOwner, client.ForceOwnership); err != nil {
		return fmt.Errorf("apply %s %s: %w", kind.Kind, want.GetName(), err)
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, want)
}
