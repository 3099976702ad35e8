// Package v1alpha1 holds the kinds of the bitspan.dev API. Its comments are
// what kubectl explain prints.
//
// +kubebuilder:object:generate=true
// +groupName=bitspan.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "bitspan.dev", Version: "v1alpha1"}

// AddToScheme makes the kinds of this API known to a scheme.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&RedisCluster{}, &RedisClusterList{},
		&RedisBackup{}, &RedisBackupList{},
		&RedisProxy{}, &RedisProxyList{},
		&RoutingPolicy{}, &RoutingPolicyList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
