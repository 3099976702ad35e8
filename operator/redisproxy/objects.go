package redisproxy

import (
	"cmp"
	"fmt"
	"path"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/pki"
	"github.com/bitspan/bitspan/operator/workload"
)

const (
	// unlistSeconds lets the Service stop sending new clients before a proxy drains.
	unlistSeconds = 3
	nonRootID     = 65532
	containerName = "proxy"
)

func service(p *v1alpha1.RedisProxy) *corev1.Service {
	want := p.Spec.Service
	s := &corev1.Service{
		ObjectMeta: owned(p, ""),
		Spec: corev1.ServiceSpec{
			Type:                     want.Type,
			Selector:                 selector(p),
			Ports:                    []corev1.ServicePort{{Name: "redis", Port: want.Port, TargetPort: intstr.FromString("redis")}},
			LoadBalancerSourceRanges: want.LoadBalancerSourceRanges,
			TrafficDistribution:      want.TrafficDistribution,
		},
	}
	s.Annotations = want.Annotations
	return s
}

func disruptionBudget(p *v1alpha1.RedisProxy) *policyv1.PodDisruptionBudget {
	return &policyv1.PodDisruptionBudget{
		ObjectMeta: owned(p, workloadSuffix),
		Spec: policyv1.PodDisruptionBudgetSpec{
			Selector:                   &metav1.LabelSelector{MatchLabels: selector(p)},
			MaxUnavailable:             new(intstr.FromInt32(1)),
			UnhealthyPodEvictionPolicy: new(policyv1.AlwaysAllow),
		},
	}
}

// deployment holds nothing that changes with the policy, the zones, a password
// or a certificate, so none of those restarts a proxy.
func deployment(p *v1alpha1.RedisProxy, cluster access, image workload.Image) (*appsv1.Deployment, error) {
	labels := objectLabels(p)
	if p.Spec.External == nil {
		labels[v1alpha1.LabelClientOf] = p.Spec.ClusterRef.Name
	}
	want := &appsv1.Deployment{
		ObjectMeta: owned(p, workloadSuffix),
		Spec: appsv1.DeploymentSpec{
			Replicas: p.Spec.Replicas,
			Selector: &metav1.LabelSelector{MatchLabels: selector(p)},
			Strategy: appsv1.DeploymentStrategy{
				Type:          appsv1.RollingUpdateDeploymentStrategyType,
				RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: new(intstr.FromInt32(0))},
			},
			Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: podSpec(p, cluster, image)},
		},
	}
	if err := workload.Customize(&want.Spec.Template, p.Spec.Pod); err != nil {
		return nil, &blockedError{reasonRefused, err.Error()}
	}
	return want, nil
}

func podSpec(p *v1alpha1.RedisProxy, cluster access, image workload.Image) corev1.PodSpec {
	spec := workload.Pod(image, p.Spec.Placement, nonRootID)
	spec.Containers = []corev1.Container{container(p, image)}
	for _, key := range []string{corev1.LabelTopologyZone, corev1.LabelHostname} {
		spec.TopologySpreadConstraints = append(spec.TopologySpreadConstraints, corev1.TopologySpreadConstraint{
			TopologyKey:       key,
			MaxSkew:           1,
			WhenUnsatisfiable: corev1.ScheduleAnyway,
			LabelSelector:     &metav1.LabelSelector{MatchLabels: selector(p)},
			MatchLabelKeys:    []string{appsv1.DefaultDeploymentUniqueLabelKey},
		})
	}
	pod := podBuilder{&spec}
	pod.connectToCluster(cluster)
	pod.connectToOperator(p)
	pod.secureClients(p)
	return spec
}

func container(p *v1alpha1.RedisProxy, image workload.Image) corev1.Container {
	probe := workload.Prober{Port: "admin", Timeout: 3}.Probe
	c := corev1.Container{
		Name:            containerName,
		Image:           cmp.Or(p.Spec.Image, image.Name),
		ImagePullPolicy: image.PullPolicy,
		Command:         []string{"/bitspan", "proxy"},
		Args: []string{
			fmt.Sprintf("--listen=:%d", clientPort),
			fmt.Sprintf("--admin=:%d", adminPort),
			fmt.Sprintf("--control=:%d", controlPort),
		},
		Env: []corev1.EnvVar{workload.FieldVariable("BITSPAN_CONTROL_HOST", "spec.nodeName")},
		Ports: []corev1.ContainerPort{
			{Name: "redis", ContainerPort: clientPort},
			{Name: "admin", ContainerPort: adminPort},
			{Name: "control", ContainerPort: controlPort},
		},
		Resources:                workload.Resources(p.Spec.Resources, "128Mi"),
		StartupProbe:             probe("/healthz", 1, 120),
		ReadinessProbe:           probe("/readyz", 2, 3),
		LivenessProbe:            probe("/healthz", 10, 6),
		Lifecycle:                &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Sleep: &corev1.SleepAction{Seconds: unlistSeconds}}},
		TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		SecurityContext:          workload.Restricted(),
	}
	if p.Spec.MaxClients != nil {
		c.Args = append(c.Args, fmt.Sprintf("--max-clients=%d", *p.Spec.MaxClients))
	}
	if p.Spec.Timeout != nil {
		c.Args = append(c.Args, "--timeout="+p.Spec.Timeout.Duration.String())
	}
	return c
}

// podBuilder adds files to a pod, along with the flags that name them.
type podBuilder struct{ spec *corev1.PodSpec }

// file is a key of a Secret or ConfigMap, and the flag that takes its path.
type file struct{ key, flag string }

func (b podBuilder) connectToCluster(cluster access) {
	b.flags(cluster.flags...)
	for _, m := range cluster.mounts {
		b.mountSecret(m.volume, m.secret, m.files...)
	}
}

func (b podBuilder) connectToOperator(p *v1alpha1.RedisProxy) {
	b.mountSecret("control", p.Name+controlServerSuffix,
		file{corev1.TLSCertKey, "--control-cert-file"},
		file{corev1.TLSPrivateKeyKey, "--control-key-file"},
		file{pki.CAKey, "--control-ca-file"},
	)
	source := &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: p.Name + snapshotSuffix}}
	source.Items = b.mount("snapshot", corev1.VolumeSource{ConfigMap: source}, file{snapshotKey, "--snapshot"})
}

func (b podBuilder) secureClients(p *v1alpha1.RedisProxy) {
	if p.Spec.TLS != nil {
		b.mountSecret("tls", clientTLSSecret(p), clientTLSFiles(p)...)
	}
}

func clientTLSSecret(p *v1alpha1.RedisProxy) string {
	return cmp.Or(p.Spec.TLS.SecretName, p.Name+clientTLSSuffix)
}

func clientTLSFiles(p *v1alpha1.RedisProxy) []file {
	files := []file{{corev1.TLSCertKey, "--tls-cert-file"}, {corev1.TLSPrivateKeyKey, "--tls-key-file"}}
	if p.Spec.TLS.RequireClientCertificate {
		files = append(files, file{pki.CAKey, "--tls-client-ca-file"})
	}
	return files
}

func (b podBuilder) flags(flags ...string) {
	c := workload.Container(b.spec.Containers, containerName)
	c.Args = append(c.Args, flags...)
}

// mountSecret shows the pod only these keys of the Secret.
func (b podBuilder) mountSecret(volume, secret string, files ...file) {
	source := &corev1.SecretVolumeSource{SecretName: secret}
	source.Items = b.mount(volume, corev1.VolumeSource{Secret: source}, files...)
}

func (b podBuilder) mount(volume string, source corev1.VolumeSource, files ...file) (items []corev1.KeyToPath) {
	dir := path.Join("/etc/bitspan", volume)
	b.spec.Volumes = append(b.spec.Volumes, corev1.Volume{Name: volume, VolumeSource: source})
	c := workload.Container(b.spec.Containers, containerName)
	c.VolumeMounts = append(c.VolumeMounts, corev1.VolumeMount{Name: volume, MountPath: dir, ReadOnly: true})
	for _, f := range files {
		b.flags(f.flag + "=" + path.Join(dir, f.key))
		items = append(items, corev1.KeyToPath{Key: f.key, Path: f.key})
	}
	return items
}
