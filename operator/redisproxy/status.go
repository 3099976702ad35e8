package redisproxy

import (
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/bitspan/bitspan/internal/controlapi"
	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/owner"
	"github.com/bitspan/bitspan/policy"
)

// The reasons in a RedisProxy's conditions.
const (
	reasonServing            = "Serving"
	reasonClusterNotFound    = "ClusterNotFound"
	reasonClusterUnavailable = "ClusterUnavailable"
	reasonScaledToZero       = "ScaledToZero"
	reasonProxiesNotReady    = "ProxiesNotReady"
	reasonRollingOut         = "RollingOut"
	reasonNameTaken          = "NameTaken"
	reasonBadTLSSecret       = "BadTLSSecret"
	reasonBadSecret          = "BadSecret"
	reasonRefused            = "Refused"
)

// The reasons in a RoutingPolicy's conditions.
const (
	reasonAccepted      = "Accepted"
	reasonProxyNotFound = "ProxyNotFound"
	reasonProxyBlocked  = "ProxyBlocked"
	reasonConflict      = "Conflict"
	reasonInvalid       = "Invalid"
	reasonInForce       = "InForce"
	reasonNotAccepted   = "NotAccepted"
	reasonNoProxies     = "NoProxies"
	reasonPending       = "Pending"
)

// needsPerson holds the reasons that waiting does not cure.
var needsPerson = map[string]bool{
	reasonClusterNotFound: true, reasonNameTaken: true, reasonBadTLSSecret: true, reasonBadSecret: true, reasonRefused: true,
	reasonProxyNotFound: true, reasonConflict: true, reasonInvalid: true,
}

// condition is what a status says under one type of condition.
type condition struct {
	ok              bool
	reason, message string
}

func yes(reason, format string, args ...any) condition {
	return condition{true, reason, fmt.Sprintf(format, args...)}
}

func no(reason, format string, args ...any) condition {
	return condition{false, reason, fmt.Sprintf(format, args...)}
}

func (c condition) record(conditions *[]metav1.Condition, kind string, generation int64) {
	owner.SetCondition(conditions, generation, kind, c.ok, c.reason, c.message)
}

// outcome is what one pass did.
type outcome struct {
	// snapshot is nil if it could not be stored.
	snapshot   *controlapi.Snapshot
	deliveries []delivery
	// blocked is why the objects could not be made to match the spec.
	blocked *blockedError
}

func proxyStatus(seen *observation, done outcome) v1alpha1.RedisProxyStatus {
	p := seen.proxy
	status := *p.Status.DeepCopy()
	status.ObservedGeneration = p.Generation
	status.Endpoint = fmt.Sprintf("%s:%d", serviceHost(p), p.Spec.Service.Port)
	status.Selector = labels.Set(selector(p)).String()
	status.Policy = done.snapshot.GetPolicy().GetName()
	status.Replicas, status.ReadyReplicas = seen.deployment.Status.Replicas, seen.deployment.Status.ReadyReplicas
	if seen.bound {
		status.Binding = &corev1.LocalObjectReference{Name: p.Name + bindingSuffix}
	}

	available, ready := availability(seen), readiness(seen)
	if done.blocked != nil {
		ready = no(done.blocked.reason, "%s", done.blocked.message)
		if !available.ok {
			available = ready
		}
	}
	available.record(&status.Conditions, v1alpha1.ProxyAvailable, p.Generation)
	ready.record(&status.Conditions, v1alpha1.ProxyReady, p.Generation)
	return status
}

func availability(seen *observation) condition {
	name, managed := seen.proxy.Spec.ClusterRef.Name, seen.proxy.Spec.External == nil
	switch {
	case managed && seen.cluster == nil:
		return no(reasonClusterNotFound, "spec.clusterRef: there is no RedisCluster %s in this namespace", name)
	case managed && !clusterAvailable(seen.cluster):
		return no(reasonClusterUnavailable, "RedisCluster %s does not serve every slot; its conditions say why", name)
	case *seen.proxy.Spec.Replicas == 0:
		return no(reasonScaledToZero, "spec.replicas is 0")
	case seen.deployment.Status.ReadyReplicas == 0:
		return no(reasonProxiesNotReady, "no proxy is ready%s", obstacle(seen))
	}
	return yes(reasonServing, "clients are served")
}

func clusterAvailable(cluster *v1alpha1.RedisCluster) bool {
	return meta.IsStatusConditionTrue(cluster.Status.Conditions, v1alpha1.ClusterAvailable) && !cluster.IsBeingRestored()
}

func readiness(seen *observation) condition {
	want, have := *seen.proxy.Spec.Replicas, seen.deployment.Status
	switch available := availability(seen); {
	case !available.ok:
		return available
	case have.ObservedGeneration < seen.deployment.Generation || have.UpdatedReplicas != want || have.Replicas != want:
		return no(reasonRollingOut, "the proxies are being brought in line with the spec%s", obstacle(seen))
	case have.ReadyReplicas < want:
		return no(reasonProxiesNotReady, "%d of %d proxies are ready%s", have.ReadyReplicas, want, obstacle(seen))
	}
	return yes(reasonServing, "all %d proxies are ready", want)
}

// obstacle ends a message with what keeps a pod from running, if that is known.
func obstacle(seen *observation) string {
	for _, c := range seen.deployment.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
			return ": " + c.Message
		}
	}
	for i := range seen.pods {
		pod := &seen.pods[i]
		for _, c := range pod.Status.Conditions {
			if c.Reason == corev1.PodReasonUnschedulable {
				return fmt.Sprintf(": pod %s: %s", pod.Name, c.Message)
			}
		}
		for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			if waiting := c.State.Waiting; waiting != nil && waiting.Message != "" {
				return fmt.Sprintf(": pod %s: %s: %s", pod.Name, waiting.Reason, waiting.Message)
			}
		}
	}
	return ""
}

func policyStatus(p *v1alpha1.RoutingPolicy, seen *observation, done outcome) v1alpha1.RoutingPolicyStatus {
	status := *p.Status.DeepCopy()
	status.ObservedGeneration, status.Proxies, status.AppliedProxies = p.Generation, 0, 0
	status.Reads = ""
	if compiled, err := policy.Compile(p.Spec.Spec); err == nil {
		status.Reads = string(compiled.Base().From)
	}
	accepted, applied := acceptance(p, seen, done), no(reasonNotAccepted, "the policy is not accepted")
	if accepted.ok {
		var behind string
		for _, d := range done.deliveries {
			status.Proxies++
			if d.serial == done.snapshot.GetSerial() {
				status.AppliedProxies++
			} else if behind == "" && d.err != nil {
				behind = fmt.Sprintf("; pod %s: %v", d.pod, d.err)
			}
		}
		switch count := fmt.Sprintf("%d of %d proxies hold generation %d", status.AppliedProxies, status.Proxies, p.Generation); {
		case status.Proxies == 0:
			applied = no(reasonNoProxies, "no proxy is running; each will start with this generation")
		case status.AppliedProxies < status.Proxies:
			applied = no(reasonPending, "%s%s", count, behind)
		default:
			applied = yes(reasonInForce, "%s", count)
		}
	}
	accepted.record(&status.Conditions, v1alpha1.PolicyAccepted, p.Generation)
	applied.record(&status.Conditions, v1alpha1.PolicyApplied, p.Generation)
	return status
}

func acceptance(p *v1alpha1.RoutingPolicy, seen *observation, done outcome) condition {
	proxy, selected := p.Spec.ProxyRef.Name, done.snapshot.GetPolicy()
	chosen := selected.GetUid() == string(p.UID)
	switch _, err := policy.Compile(p.Spec.Spec); {
	case err != nil && chosen:
		return no(reasonInvalid, "%v; generation %d stays in force", err, selected.GetGeneration())
	case err != nil:
		return no(reasonInvalid, "%v", err)
	case seen.proxy == nil:
		return no(reasonProxyNotFound, "spec.proxyRef: there is no RedisProxy %s in this namespace", proxy)
	case done.snapshot == nil:
		return no(reasonProxyBlocked, "RedisProxy %s cannot take a policy; its conditions say why", proxy)
	case !chosen:
		return no(reasonConflict, "RedisProxy %s already has the policy %s; edit that one, or delete it", proxy, selected.GetName())
	}
	return yes(reasonAccepted, "this is the policy of RedisProxy %s", proxy)
}
