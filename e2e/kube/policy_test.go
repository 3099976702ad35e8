//go:build kube

package kube

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/bitspan/bitspan/internal/controlapi"
	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/pki"
	"github.com/bitspan/bitspan/policy"
)

const inForceWithin = 2 * time.Second

// podClient talks to one proxy or one node.
func podClient(n *Namespace, pod corev1.Pod) *redis.Client {
	options := n.RedisOptions("demo")
	options.Addr = net.JoinHostPort(pod.Status.PodIP, "6379")
	return n.Connect(options)
}

func proxyClients(n *Namespace) (clients []*redis.Client) {
	for _, pod := range n.Pods(v1alpha1.LabelProxy, "demo") {
		clients = append(clients, podClient(n, pod))
	}
	if len(clients) != 2 {
		n.T.Fatalf("there are %d proxies", len(clients))
	}
	return clients
}

func patchPolicy(n *Namespace, spec string) {
	n.Kubectl("patch", "routingpolicy/demo", "--type=merge", "--patch", `{"spec":`+spec+`}`)
}

// holdLimit checks by behaviour that each proxy has this maxBitOffset.
func holdLimit(n *Namespace, proxies []*redis.Client, limit int64) error {
	for _, c := range proxies {
		if err := c.SetBit(n.T.Context(), "limited", min(limit, 100_000), 1).Err(); err != nil {
			return err
		}
		if limit == policy.DefaultMaxBitOffset {
			continue
		}
		if err := c.SetBit(n.T.Context(), "limited", limit+1, 1).Err(); err == nil || !strings.Contains(err.Error(), "maxBitOffset") {
			return fmt.Errorf("%s answers a SETBIT past %d with %v", c.Options().Addr, limit, err)
		}
	}
	return nil
}

func policyIsInForcePromptly(n *Namespace) {
	proxies, before := proxyClients(n), incarnations(n, v1alpha1.LabelProxy)
	var took []time.Duration
	for _, limit := range []int64{3000, 1000, 2000} {
		patchPolicy(n, fmt.Sprintf(`{"limits":{"maxBitOffset":%d}}`, limit))
		start := time.Now()
		n.Eventually(Patience, func() error { return holdLimit(n, proxies, limit) })
		took = append(took, time.Since(start).Round(time.Millisecond))
	}
	n.T.Logf("in force after %v", took)
	// The median, since a busy machine can stall any one change.
	slices.Sort(took)
	if took[1] > inForceWithin {
		n.T.Errorf("that is over %s", inForceWithin)
	}
	var p v1alpha1.RoutingPolicy
	n.Await(Patience, "demo", &p, v1alpha1.PolicyApplied, metav1.ConditionTrue)
	if p.Status.AppliedProxies != 2 || p.Status.Proxies != 2 {
		n.T.Errorf("status is %+v", p.Status)
	}
	if after := incarnations(n, v1alpha1.LabelProxy); after != before {
		n.T.Errorf("proxies have restarted: before\n%s\nafter\n%s", before, after)
	}
}

func zoneOf(n *Namespace, pod corev1.Pod) string {
	var host corev1.Node
	n.Get(pod.Spec.NodeName, &host)
	return host.Labels[corev1.LabelTopologyZone]
}

func nearestReadsStayInZone(n *Namespace) {
	patchPolicy(n, `{"reads":{"from":"Nearest","maxLag":"5s"}}`)
	n.Await(Patience, "demo", &v1alpha1.RoutingPolicy{}, v1alpha1.PolicyApplied, metav1.ConditionTrue)
	checkNearest(n)
}

// checkNearest counts reads on the nodes themselves. Each of the keys a, b and c is on a shard of its own.
// A proxy that did not know the zones would spread a shard's reads over all its nodes.
func checkNearest(n *Namespace) {
	const reads = 20
	ctx, keys := n.T.Context(), []string{"a", "b", "c"}
	n.Check(n.Redis("demo").MSet(ctx, "a", 1, "b", 1, "c", 1).Err())
	for _, proxyPod := range n.Pods(v1alpha1.LabelProxy, "demo") {
		proxy, zone := podClient(n, proxyPod), zoneOf(n, proxyPod)
		nearByShard := map[string][]*redis.Client{}
		for _, pod := range n.Pods(v1alpha1.LabelCluster, "demo") {
			if shard := pod.Labels[v1alpha1.LabelShard]; zoneOf(n, pod) == zone {
				nearByShard[shard] = append(nearByShard[shard], podClient(n, pod))
			}
		}
		if len(nearByShard) == 0 {
			n.T.Fatalf("no node is in %s", zone)
		}
		for shard, near := range nearByShard {
			n.Eventually(Patience, func() error {
				before := getbitCalls(n, near)
				for i := range reads * len(keys) {
					n.Check(proxy.GetBit(ctx, keys[i%len(keys)], 0).Err())
				}
				if got := getbitCalls(n, near) - before; got != reads {
					return fmt.Errorf("the nodes of shard %s in %s served %d of its %d reads from %s", shard, zone, got, reads, proxyPod.Name)
				}
				return nil
			})
		}
	}
}

func getbitCalls(n *Namespace, nodes []*redis.Client) (sum int) {
	for _, node := range nodes {
		info := node.InfoMap(n.T.Context(), "commandstats")
		n.Check(info.Err())
		calls, _, _ := strings.Cut(strings.TrimPrefix(info.Item("Commandstats", "cmdstat_getbit"), "calls="), ",")
		count, _ := strconv.Atoi(calls) // absent until the first call
		sum += count
	}
	return sum
}

func controlPortRefusesOthers(n *Namespace) {
	configFrom := func(name string) *tls.Config {
		var secret corev1.Secret
		n.Get(name, &secret)
		config, err := pki.ClientConfig(&secret, "bitspan-proxy")
		n.Check(err)
		return config
	}
	operator, anonymous, stranger := configFrom("demo-proxy-control-client"), configFrom("demo-proxy-control"), configFrom("demo-proxy-control")
	anonymous.Certificates = nil

	own := operator.Certificates[0].Leaf
	other := issueCertificate(n, "stranger", pki.Request{CommonName: own.Subject.CommonName, Usages: own.ExtKeyUsage})
	// Go would hold back a certificate from an authority that the server has not asked for.
	stranger.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return &other.Certificates[0], nil
	}

	addr := net.JoinHostPort(n.Pods(v1alpha1.LabelProxy, "demo")[0].Status.PodIP, "9120")
	call := func(with credentials.TransportCredentials) error {
		conn, err := grpc.NewClient("passthrough:///"+addr, grpc.WithTransportCredentials(with))
		n.Check(err)
		defer conn.Close()
		proxy := controlapi.NewControlClient(conn)
		// Serial 0 never wins, so this changes nothing for a caller that is let in.
		_, err = proxy.Apply(n.T.Context(), &controlapi.Snapshot{})
		return err
	}
	n.Check(call(credentials.NewTLS(operator)))
	for name, with := range map[string]credentials.TransportCredentials{
		"no TLS":                    insecure.NewCredentials(),
		"no certificate":            credentials.NewTLS(anonymous),
		"a proxy's own certificate": credentials.NewTLS(configFrom("demo-proxy-control")),
		"another authority":         credentials.NewTLS(stranger),
	} {
		if call(with) == nil {
			n.T.Errorf("a caller with %s is let in", name)
		}
	}
}

func worksWithoutOperator(n *Namespace) {
	patchPolicy(n, `{"limits":{"maxBitOffset":4000},"reads":{"from":"Nearest","maxLag":"5s"}}`)
	n.Await(Patience, "demo", &v1alpha1.RoutingPolicy{}, v1alpha1.PolicyApplied, metav1.ConditionTrue)
	n.StopOperator("demo")
	defer n.StartOperator("demo")
	servesOnlyWithPassword(n)

	n.Kubectl("delete", "pods", "--selector="+v1alpha1.LabelProxy, "--wait=false")
	n.Eventually(Patience, func() error {
		ready := 0
		for _, pod := range n.Pods(v1alpha1.LabelProxy, "demo") {
			if statuses := pod.Status.ContainerStatuses; len(statuses) > 0 && statuses[0].Ready {
				ready++
			}
		}
		if ready != 2 {
			return errors.New("the new proxies are not ready")
		}
		return nil
	})
	n.Check(holdLimit(n, proxyClients(n), 4000))
	checkNearest(n)
}

func secondPolicyIsNotAccepted(n *Namespace) {
	patchPolicy(n, `{"limits":{"maxBitOffset":5000}}`)
	n.Apply(`{apiVersion: bitspan.dev/v1alpha1, kind: RoutingPolicy, metadata: {name: another}, spec: {proxyRef: {name: demo}, limits: {maxBitOffset: 6000}}}`)
	refused := n.Await(Patience, "another", &v1alpha1.RoutingPolicy{}, v1alpha1.PolicyAccepted, metav1.ConditionFalse)
	if refused.Reason != "Conflict" || !strings.Contains(refused.Message, "already has the policy demo") {
		n.T.Errorf("Accepted is %+v", refused)
	}
	n.Await(Patience, "demo", &v1alpha1.RoutingPolicy{}, v1alpha1.PolicyApplied, metav1.ConditionTrue)
	n.Check(holdLimit(n, proxyClients(n), 5000))
	n.AwaitEvent("routingpolicy/another", "already has the policy demo")

	// The second starts again at generation 1, and still replaces the first.
	n.Kubectl("delete", "routingpolicy/demo")
	n.Await(Patience, "another", &v1alpha1.RoutingPolicy{}, v1alpha1.PolicyApplied, metav1.ConditionTrue)
	n.Check(holdLimit(n, proxyClients(n), 6000))
}

func deletingPolicyRestoresDefaults(n *Namespace) {
	proxies := proxyClients(n)
	if holdLimit(n, proxies, policy.DefaultMaxBitOffset) == nil {
		n.T.Fatal("the defaults are in force already")
	}
	n.Kubectl("delete", "routingpolicies", "--all")
	n.Eventually(Patience, func() error { return holdLimit(n, proxies, policy.DefaultMaxBitOffset) })
}
