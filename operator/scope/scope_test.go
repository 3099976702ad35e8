package scope

import (
	"context"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"
)

func TestEachNamespaceHasOneOperator(t *testing.T) {
	operator := func(namespace, scope string) client.Object {
		return &appsv1.Deployment{ObjectMeta: metav1.ObjectMeta{
			Namespace: namespace, Name: "operator", Labels: map[string]string{"bitspan.dev/operator-scope": scope},
		}}
	}
	reader := fake.NewClientBuilder().WithObjects(operator("own", "namespace"), operator("system", "all")).Build()
	for _, c := range []struct {
		limitedTo, resourceIn string
		acts                  bool
	}{
		{"", "plain", true},
		{"", "system", true},
		{"", "own", false},
		{"own", "own", true},
	} {
		acted := false
		result, err := For(c.limitedTo, reader)(reconcile.Func(func(context.Context, reconcile.Request) (reconcile.Result, error) {
			acted = true
			return reconcile.Result{}, nil
		})).Reconcile(t.Context(), reconcile.Request{NamespacedName: client.ObjectKey{Namespace: c.resourceIn, Name: "demo"}})
		if err != nil || acted != c.acts || (result.RequeueAfter > 0) == c.acts {
			t.Errorf("%+v: acted %v, result %+v, error %v", c, acted, result, err)
		}
	}
}
