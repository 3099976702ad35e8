package rediscluster

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/bitspan/bitspan/operator/agent"
	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/owner"
	"github.com/bitspan/bitspan/operator/workload"
)

const (
	serverContainer = "redis"
	agentContainer  = "agent"
	dataVolume      = "data"
	settingsVolume  = "settings"
	// annotationTemplate tells a pod that is up to date from one that is not.
	annotationTemplate = "bitspan.dev/template"
	// annotationRestarted is what `kubectl rollout restart` puts in a pod template.
	annotationRestarted = "kubectl.kubernetes.io/restartedAt"

	// serverUserID is that of the official Redis and Valkey images.
	serverUserID = 999
	// gracePeriod, in seconds, covers the agent's handover and the server's last save.
	gracePeriod = 120
	// maxMemoryPercent leaves the rest of the limit for forks, buffers, fragmentation and the agent.
	maxMemoryPercent = 70

	agentPath   = "/opt/bitspan/agent/bitspan-operator"
	runDir      = "/opt/bitspan/run"
	settingsDir = "/opt/bitspan/settings"
	dataDir     = "/data"
)

func selector(c *v1alpha1.RedisCluster) map[string]string {
	return map[string]string{v1alpha1.LabelCluster: c.Name}
}

func shardSelector(c *v1alpha1.RedisCluster, shard int) map[string]string {
	return map[string]string{v1alpha1.LabelCluster: c.Name, v1alpha1.LabelShard: strconv.Itoa(shard)}
}

func objectLabels(c *v1alpha1.RedisCluster) map[string]string {
	return workload.Labels(v1alpha1.LabelCluster, c.Name, "redis")
}

// kept describes an object that outlives the cluster's resource.
func kept(c *v1alpha1.RedisCluster, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: c.Namespace, Name: name, Labels: workload.KeptLabels(v1alpha1.LabelCluster, c.Name, "redis")}
}

// owned describes an object that is deleted with the cluster's resource.
func owned(c *v1alpha1.RedisCluster, name string) metav1.ObjectMeta {
	meta := kept(c, name)
	meta.Labels, meta.OwnerReferences = objectLabels(c), owner.References(c, "RedisCluster")
	return meta
}

// nodesService lists pods that are not ready too: agents must find each other before their servers start.
func nodesService(c *v1alpha1.RedisCluster) *corev1.Service {
	return &corev1.Service{
		ObjectMeta: owned(c, c.NodesServiceName()),
		Spec: corev1.ServiceSpec{
			ClusterIP:                corev1.ClusterIPNone,
			Selector:                 selector(c),
			PublishNotReadyAddresses: true,
			Ports:                    []corev1.ServicePort{{Name: "redis", Port: v1alpha1.NodePort}},
		},
	}
}

// disruptionBudget goes with its StatefulSet. It allows no eviction that would erase the shard.
func disruptionBudget(c *v1alpha1.RedisCluster, set *appsv1.StatefulSet) *policyv1.PodDisruptionBudget {
	meta := owned(c, set.Name)
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "StatefulSet", Name: set.Name, UID: set.UID}}
	unavailable := int32(1)
	if config := serverConfig(c); *set.Spec.Replicas == 1 && (c.Spec.Storage.Ephemeral || !saves(config)) {
		unavailable = 0
	}
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: meta,
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector:                   set.Spec.Selector,
			MaxUnavailable:             new(intstr.FromInt32(unavailable)),
			UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
		},
	}
}

// statefulSet leaves the order of starts and restarts to the operator, which knows the roles.
func statefulSet(c *v1alpha1.RedisCluster, shard, size int, image workload.Image) *appsv1.StatefulSet {
	set := &appsv1.StatefulSet{
		ObjectMeta: owned(c, c.ShardName(shard)),
		Spec: appsv1.StatefulSetSpec{
			Replicas:            new(int32(size)),
			Selector:            &metav1.LabelSelector{MatchLabels: shardSelector(c, shard)},
			ServiceName:         c.NodesServiceName(),
			PodManagementPolicy: appsv1.ParallelPodManagement,
			UpdateStrategy:      appsv1.StatefulSetUpdateStrategy{Type: appsv1.OnDeleteStatefulSetStrategyType},
			Template:            podTemplate(c, shard, image),
		},
	}
	maps.Copy(set.Labels, shardSelector(c, shard))
	if storage := c.Spec.Storage; !storage.Ephemeral {
		set.Spec.VolumeClaimTemplates = []corev1.PersistentVolumeClaim{{
			ObjectMeta: metav1.ObjectMeta{Name: dataVolume, Labels: kept(c, "").Labels},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
				StorageClassName: storage.StorageClassName,
				Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: *storage.Size}},
			},
		}}
	}
	return set
}

// wantedSet is a shard's StatefulSet, with spec.pod applied.
func (p *pass) wantedSet(shard, size int) (*appsv1.StatefulSet, error) {
	set := statefulSet(p.cluster, shard, size, p.image)
	err := workload.Customize(&set.Spec.Template, p.cluster.Spec.Pod)
	if pod := &set.Spec.Template.Spec; pod.SecurityContext.FSGroup == nil {
		// The file is then root's alone. Only the server's container mounts it.
		settings := slices.IndexFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == settingsVolume })
		pod.Volumes[settings].Secret.DefaultMode = new(int32(0o444))
	}
	return set, err
}

// templateRevision covers what the user chose, and not what the operator makes of it, so that an operator
// that builds pods differently restarts none.
func templateRevision(c *v1alpha1.RedisCluster) string {
	chosen := []any{c.Spec.Image, c.Status.AgentImage, c.Spec.ImagePullSecrets, c.Spec.Resources, c.Spec.Placement}
	if c.Spec.Pod != nil {
		chosen = append(chosen, c.Spec.Pod)
	}
	inputs, _ := json.Marshal(chosen)
	return fmt.Sprintf("%.8x", sha256.Sum256(inputs))
}

func podTemplate(c *v1alpha1.RedisCluster, shard int, image workload.Image) corev1.PodTemplateSpec {
	meta := metav1.ObjectMeta{
		Labels:      objectLabels(c),
		Annotations: map[string]string{annotationTemplate: templateRevision(c), "kubectl.kubernetes.io/default-container": serverContainer},
	}
	maps.Copy(meta.Labels, shardSelector(c, shard))
	spec := workload.Pod(image, c.Spec.Placement, serverUserID)
	spec.InitContainers = []corev1.Container{installer(c, image)}
	spec.Containers = []corev1.Container{server(c, shard)}
	spec.Volumes = volumes(c)
	spec.TerminationGracePeriodSeconds = new(int64(gracePeriod))
	spec.SecurityContext.FSGroup = new(int64(serverUserID))
	spec.SecurityContext.FSGroupChangePolicy = new(corev1.FSGroupChangeOnRootMismatch)
	spec.Affinity.PodAntiAffinity = &corev1.PodAntiAffinity{}
	spec.ImagePullSecrets = append(spec.ImagePullSecrets, c.Spec.ImagePullSecrets...)
	// Nothing is required, so that a cluster also runs on one host.
	for _, key := range []string{corev1.LabelHostname, corev1.LabelTopologyZone} {
		apart := &spec.Affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution
		*apart = append(*apart, corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{
			TopologyKey: key, LabelSelector: &metav1.LabelSelector{MatchLabels: shardSelector(c, shard)},
		}})
	}
	// Where hosts have no zone, a constraint on zones would turn this one off too.
	spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{
		TopologyKey: corev1.LabelHostname, MaxSkew: 1, WhenUnsatisfiable: corev1.ScheduleAnyway,
		LabelSelector: &metav1.LabelSelector{MatchLabels: selector(c)},
	}}
	return corev1.PodTemplateSpec{ObjectMeta: meta, Spec: spec}
}

func volumes(c *v1alpha1.RedisCluster) []corev1.Volume {
	list := []corev1.Volume{
		{Name: "agent", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
		{Name: "run", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}}},
		{Name: settingsVolume, VolumeSource: corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{
			SecretName: c.NodesSecretName(), Items: []corev1.KeyToPath{{Key: settingsKey, Path: settingsKey}}, DefaultMode: new(int32(0o440)),
		}}},
	}
	if c.Spec.Storage.Ephemeral {
		list = append(list, corev1.Volume{Name: dataVolume, VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	}
	return list
}

func resources(c *v1alpha1.RedisCluster) corev1.ResourceRequirements {
	return workload.Resources(c.Spec.Resources, "256Mi")
}

// installer has the server's resources, so that it changes neither the pod's size nor its QoS class.
func installer(c *v1alpha1.RedisCluster, image workload.Image) corev1.Container {
	return corev1.Container{
		Name:            agentContainer,
		Image:           c.Status.AgentImage,
		ImagePullPolicy: cmp.Or(image.PullPolicy, corev1.PullIfNotPresent),
		Command:         []string{"/bitspan-operator", "agent", "install", agentPath},
		VolumeMounts:    []corev1.VolumeMount{{Name: "agent", MountPath: "/opt/bitspan/agent"}},
		Resources:       resources(c),
		SecurityContext: workload.Restricted(),
	}
}

func server(c *v1alpha1.RedisCluster, shard int) corev1.Container {
	probe := workload.Prober{Port: "agent", Timeout: 6}.Probe
	limits := resources(c).Limits
	return corev1.Container{
		Name:    serverContainer,
		Image:   c.Spec.Image,
		Command: []string{agentPath, "agent", "run"},
		Args: []string{
			"--cluster=" + c.NodesHost(),
			"--shard=" + strconv.Itoa(shard),
			"--settings=" + settingsDir + "/" + settingsKey,
			"--data-dir=" + dataDir,
			"--run-dir=" + runDir,
			fmt.Sprintf("--max-memory=%d", limits.Memory().Value()*maxMemoryPercent/100),
		},
		Env: []corev1.EnvVar{workload.FieldVariable("BITSPAN_POD", "metadata.name"), workload.FieldVariable("BITSPAN_IP", "status.podIP")},
		Ports: []corev1.ContainerPort{
			{Name: "redis", ContainerPort: v1alpha1.NodePort},
			{Name: "bus", ContainerPort: v1alpha1.NodeBusPort},
			{Name: "agent", ContainerPort: v1alpha1.NodeAgentPort},
			{Name: "transfer", ContainerPort: v1alpha1.NodeTransferPort},
		},
		VolumeMounts: []corev1.VolumeMount{
			{Name: "agent", MountPath: "/opt/bitspan/agent", ReadOnly: true},
			{Name: "run", MountPath: runDir},
			{Name: settingsVolume, MountPath: settingsDir, ReadOnly: true},
			{Name: dataVolume, MountPath: dataDir},
		},
		Resources:       resources(c),
		ReadinessProbe:  probe(agent.ReadyPath, 2, 2),
		LivenessProbe:   probe(agent.LivePath, 20, 15),
		SecurityContext: workload.Restricted(),
	}
}
