package redisproxy

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/owner"
	"github.com/bitspan/bitspan/operator/workload"
)

// Ports of a proxy's pod.
const (
	clientPort  = 6379
	adminPort   = 9121
	controlPort = 9120
)

// What each object's name adds to that of its RedisProxy. The Service adds nothing.
const (
	workloadSuffix = "-proxy"          // the Deployment and the PodDisruptionBudget
	snapshotSuffix = "-proxy-snapshot" // the ConfigMap

	controlAuthoritySuffix = "-proxy-control-ca"
	controlServerSuffix    = "-proxy-control"
	controlClientSuffix    = "-proxy-control-client"
	bindingSuffix          = "-binding"
	clientAuthoritySuffix  = "-proxy-tls-ca"
	clientTLSSuffix        = "-proxy-tls"
)

// controlServerName is in the proxies' control certificate. Pods are called by
// IP, and each RedisProxy has an authority of its own.
const controlServerName = "bitspan-proxy"

func selector(p *v1alpha1.RedisProxy) map[string]string {
	return map[string]string{v1alpha1.LabelProxy: p.Name}
}

func objectLabels(p *v1alpha1.RedisProxy) map[string]string {
	return workload.Labels(v1alpha1.LabelProxy, p.Name, "proxy")
}

// kept describes an object that outlives p.
func kept(p *v1alpha1.RedisProxy, suffix string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: p.Namespace, Name: p.Name + suffix, Labels: workload.KeptLabels(v1alpha1.LabelProxy, p.Name, "proxy")}
}

// owned describes an object that is deleted with p.
func owned(p *v1alpha1.RedisProxy, suffix string) metav1.ObjectMeta {
	meta := kept(p, suffix)
	meta.Labels, meta.OwnerReferences = objectLabels(p), owner.References(p, "RedisProxy")
	return meta
}

func serviceHost(p *v1alpha1.RedisProxy) string { return p.Name + "." + p.Namespace + ".svc" }
