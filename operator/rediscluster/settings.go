package rediscluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/pki"
	"github.com/bitspan/bitspan/operator/step"
)

const (
	// Keys of the nodes' Secret, beside those that proxies mount.
	settingsKey    = v1alpha1.NodesSettingsKey
	credentialsKey = "rotations.json"

	// annotationRefresh has no reader. Changing it makes the kubelet refresh a pod's mounts at once.
	annotationRefresh = "bitspan.dev/refresh"
	refreshInterval   = 3 * time.Second
)

// nodesSecret is what the nodes and proxies have been given.
type nodesSecret struct {
	// settings is nil until they have been given anything.
	settings *node.Settings
	revision string
	credentials
}

// serverConfig is the operator's defaults, and the user's settings over them.
func serverConfig(c *v1alpha1.RedisCluster) map[string]string {
	config := map[string]string{
		"appendonly":       "yes",
		"save":             "",
		"maxmemory-policy": "noeviction",
		// A failover should end within the time that a proxy waits for it.
		"cluster-node-timeout":     "5000",
		"repl-diskless-sync-delay": "0",
		"repl-backlog-size":        "10mb",
		// With no persistence, the file of a full sync would be loaded as the data at the next start.
		"rdb-del-sync-files": "yes",
	}
	if c.Spec.Storage.Ephemeral {
		config["appendonly"] = "no"
	} else if strings.EqualFold(string(c.Spec.Config["appendonly"]), "no") {
		config["save"] = "3600 1 300 100 60 10000" // the server's own default
	}
	for name, value := range c.Spec.Config {
		config[name] = string(value)
	}
	return config
}

func saves(config map[string]string) bool {
	return strings.EqualFold(config["appendonly"], "yes") || config["save"] != ""
}

// limitMaxMemory refuses a maxmemory above the memory limit, at which the kernel would kill each node of a shard
// in turn. The nodes keep the one that they had if that fits, and else get the default.
func (p *pass) limitMaxMemory(config map[string]string) {
	limits := resources(p.cluster).Limits
	exceeds := func(value string) bool {
		return !limits.Memory().IsZero() && memoryBytes(value) > float64(limits.Memory().Value())
	}
	if !exceeds(config["maxmemory"]) {
		return
	}
	p.problem(reasonRejected, "config.maxmemory is %s, which is above the memory limit of %s; lower it, or raise resources.limits.memory",
		config["maxmemory"], limits.Memory())
	delete(config, "maxmemory")
	if had := p.secret.settings; had != nil && had.Config["maxmemory"] != "" && !exceeds(had.Config["maxmemory"]) {
		config["maxmemory"] = had.Config["maxmemory"]
	}
}

// memoryBytes reads an amount as redis.conf writes it. It gives 0 for what the server will refuse.
func memoryBytes(value string) float64 {
	digits := strings.TrimRight(strings.ToLower(value), "kmgb")
	number, _ := strconv.ParseFloat(digits, 64)
	units := map[string]float64{"": 1, "b": 1, "k": 1e3, "kb": 1 << 10, "m": 1e6, "mb": 1 << 20, "g": 1e9, "gb": 1 << 30}
	return number * units[strings.ToLower(value)[len(digits):]]
}

// loadSecret reads the nodes' Secret, and writes it first if there is none.
func (p *pass) loadSecret(ctx context.Context) error {
	data, err := p.readSecret(ctx, p.cluster.NodesSecretName())
	if err != nil {
		return err
	}
	p.secret = &nodesSecret{revision: node.Revision(data[settingsKey])}
	if errors.Join(json.Unmarshal(data[settingsKey], &p.secret.settings), json.Unmarshal(data[credentialsKey], &p.secret.credentials)) == nil {
		return nil
	}
	p.secret = &nodesSecret{}
	if p.cluster.Spec.Paused {
		return nil
	}
	if err := p.writeSecret(ctx, false); err != nil {
		p.problem(reasonRefused, "%v", err)
	}
	return nil
}

// writeSecret brings the nodes' Secret in line with the spec, and each rotation a stage further.
func (p *pass) writeSecret(ctx context.Context, applied bool) (err error) {
	c := clock{now: p.now, overlap: time.Duration(p.cluster.Spec.RotationOverlapSeconds) * time.Second, applied: applied}
	state := &p.secret.credentials
	settings := node.Settings{Config: serverConfig(p.cluster), Replicas: int(*p.cluster.Spec.ReplicasPerShard), Surplus: map[int]int{}}
	p.limitMaxMemory(settings.Config)
	for shard, set := range p.sets {
		if replicas := int(*set.Spec.Replicas) - 1; replicas > settings.Replicas {
			settings.Surplus[shard] = replicas
		}
	}
	if settings.Users, err = p.renewPasswords(ctx, state, c); err != nil {
		return err
	}
	settings.OperatorPassword = state.Passwords[node.OperatorUser].Active
	settings.ReplicationPassword = state.Passwords[node.ReplicationUser].Active
	settings.Restoring, settings.Restored = p.restoring(), p.restoredURL()
	settings.TransferTLS, err = p.transferCertificate(ctx)
	if errors.Is(err, pki.ErrForeignSecret) {
		p.problem(reasonBadSecret, "%v", err)
	} else if err != nil {
		return err
	}
	data := map[string][]byte{
		v1alpha1.ProxyPasswordKey: state.Passwords[v1alpha1.ProxyUser].Active, v1alpha1.ClientPasswordKey: state.Passwords[defaultUser].Active,
	}
	if p.cluster.Spec.TLS != nil {
		settings.TLS, err = p.renewCertificate(ctx, &state.Certificate, c)
		if settings.TLS == nil {
			return err
		}
		data[v1alpha1.NodesCAKey] = settings.TLS.CA
	}
	data[settingsKey], _ = json.Marshal(settings)
	data[credentialsKey], _ = json.Marshal(state)

	secret := &corev1.Secret{ObjectMeta: owned(p.cluster, p.cluster.NodesSecretName())}
	if err := p.keep(ctx, secret, func() { secret.Data = data }); err != nil {
		return fmt.Errorf("write the nodes' Secret: %w", err)
	}
	p.secret.settings, p.secret.revision = &settings, node.Revision(data[settingsKey])
	return nil
}

// behind returns the pods that may be serving with other settings. One that starts later mounts the present ones.
func (p *pass) behind() (pods []string) {
	for _, shard := range p.seen.Shards {
		for _, pod := range shard.Pods {
			report := p.reports[pod.Name]
			if report == nil && pod.Ready || report != nil && !pod.Terminating && report.Revision != p.secret.revision && pod.Phase != step.Gated {
				pods = append(pods, pod.Name)
			}
		}
	}
	return pods
}

// keepSettings gives the nodes the present settings, and then the proxies.
func (p *pass) keepSettings(ctx context.Context) error {
	if err := p.writeSecret(ctx, len(p.behind()) == 0); err != nil {
		return err
	}
	var errs []error
	behind := p.behind()
	for _, name := range behind {
		// An agent reports no revision until its server has started. The kubelet may see the annotation
		// before the Secret, so it is changed again and again.
		if report := p.reports[name]; report != nil && report.Revision != "" {
			errs = append(errs, p.refresh(ctx, p.pods[name], p.secret.revision+"-"+p.now.Truncate(refreshInterval).UTC().Format("150405")))
		}
	}
	if len(behind) > 0 {
		return errors.Join(errs...)
	}
	var proxies corev1.PodList
	if err := p.client.List(ctx, &proxies, client.InNamespace(p.cluster.Namespace), client.MatchingLabels{v1alpha1.LabelClientOf: p.cluster.Name}); err != nil {
		return err
	}
	for i := range proxies.Items {
		errs = append(errs, p.refresh(ctx, &proxies.Items[i], p.secret.revision))
	}
	return errors.Join(errs...)
}

func (p *pass) refresh(ctx context.Context, pod *corev1.Pod, value string) error {
	if pod.Annotations[annotationRefresh] == value {
		return nil
	}
	changed := pod.DeepCopy()
	metav1.SetMetaDataAnnotation(&changed.ObjectMeta, annotationRefresh, value)
	return client.IgnoreNotFound(p.client.Patch(ctx, changed, client.MergeFrom(pod)))
}

// noteSettings puts what the agents say of the settings in status.
func (p *pass) noteSettings() {
	if behind := p.behind(); len(behind) > 0 {
		p.await(reasonApplyingSettings, "waiting for %s to take the settings", behind[0])
	}
	for _, name := range slices.Sorted(maps.Keys(p.reports)) {
		if report := p.reports[name]; report.Revision == p.secret.revision && len(report.Rejected) > 0 {
			p.problem(reasonRejected, "the server in %s refuses %s", name, strings.Join(report.Rejected, "; "))
			return
		}
	}
}
