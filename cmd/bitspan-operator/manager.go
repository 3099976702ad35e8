package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"

	"github.com/go-logr/logr"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/klog/v2"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/metrics"
	"github.com/bitspan/bitspan/operator/redisbackup"
	"github.com/bitspan/bitspan/operator/rediscluster"
	"github.com/bitspan/bitspan/operator/redisproxy"
	"github.com/bitspan/bitspan/operator/scope"
	"github.com/bitspan/bitspan/operator/workload"
)

// uncached kinds are read from the API server, so that the operator holds no
// copy of other programs' secrets and settings.
var uncached = []client.Object{&corev1.Secret{}, &corev1.ConfigMap{}}

type managerCommand struct {
	Image            string            `required:"" help:"This program's own image. Proxies run it, and Redis pods copy the agent from it."`
	ImagePullPolicy  corev1.PullPolicy `default:"IfNotPresent" enum:"Always,IfNotPresent,Never" help:"When to pull that image: ${enum}."`
	ImagePullSecrets []string          `placeholder:"NAME" help:"Secrets for pulling that image, in each resource's namespace."`
	Namespace        string            `help:"Serve this namespace alone. By default, serve all that have no operator of their own."`
	ClusterDomain    string            `help:"The DNS domain of Kubernetes, for certificates. By default, the one that this pod searches."`
	Deployment       string            `placeholder:"NAMESPACE/NAME" help:"This program's own Deployment, with which the leader's lease is deleted."`
	LeaderElect      bool              `default:"true" negatable:"" help:"Act only while holding the leader's lease."`
	Metrics          string            `default:":8080" help:"Where to serve /metrics."`
	Probes           string            `default:":8081" help:"Where to serve /healthz and /readyz."`
	LogLevel         slog.Level        `default:"info" help:"debug, info, warn or error."`
}

// Run runs the controllers until a signal stops them.
func (c *managerCommand) Run() error {
	logger := logr.FromSlogHandler(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: c.LogLevel}))
	ctrl.SetLogger(logger)
	klog.SetLogger(logger)

	mgr, err := c.newManager()
	if err != nil {
		return err
	}
	if err := errors.Join(
		mgr.AddHealthzCheck("ping", healthz.Ping),
		mgr.AddReadyzCheck("ping", healthz.Ping),
		metrics.Register(mgr.GetCache()),
		c.addControllers(mgr, scope.For(c.Namespace, mgr.GetClient())),
	); err != nil {
		return err
	}
	ctx := ctrl.SetupSignalHandler()
	if err := c.createLease(ctx, mgr); err != nil {
		return fmt.Errorf("create the leader's lease: %w", err)
	}
	return mgr.Start(ctx)
}

func (c *managerCommand) addControllers(mgr ctrl.Manager, guard scope.Guard) error {
	image := workload.Image{Name: c.Image, PullPolicy: c.ImagePullPolicy, PullSecrets: c.ImagePullSecrets}
	resolver, _ := os.ReadFile("/etc/resolv.conf") // outside a pod there may be none
	return errors.Join(
		rediscluster.Add(mgr, guard, image),
		redisbackup.Add(mgr, guard),
		redisproxy.Add(mgr, guard, image, cmp.Or(c.ClusterDomain, searchedDomain(resolver))),
	)
}

// searchedDomain reads the cluster's domain from a resolv.conf, in which the kubelet lists svc.DOMAIN.
func searchedDomain(resolver []byte) string {
	if found := regexp.MustCompile(`(?m)^search(?:[ \t]+\S+)*?[ \t]+svc\.(\S+?)\.?(?:\s|$)`).FindSubmatch(resolver); found != nil {
		return string(found[1])
	}
	return "cluster.local"
}

func (c *managerCommand) newManager() (ctrl.Manager, error) {
	config, err := ctrl.GetConfig()
	if err != nil {
		return nil, fmt.Errorf("find Kubernetes (run in a pod, or set KUBECONFIG): %w", err)
	}
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	options := ctrl.Options{
		Scheme:                        scheme,
		Cache:                         cacheOptions(),
		Client:                        client.Options{Cache: &client.CacheOptions{DisableFor: uncached}},
		Metrics:                       server.Options{BindAddress: c.Metrics},
		HealthProbeBindAddress:        c.Probes,
		LeaderElection:                c.LeaderElect,
		LeaderElectionID:              c.leaseName(),
		LeaderElectionNamespace:       c.Namespace,
		LeaderElectionReleaseOnCancel: true,
	}
	if c.Namespace != "" {
		options.Cache.DefaultNamespaces = map[string]cache.Config{c.Namespace: {}}
	}
	return ctrl.NewManager(config, options)
}

// cacheOptions keeps the operator's memory from following the size of other programs' workloads. Services,
// Deployments and budgets are all cached, because a name that another program has taken must be seen.
func cacheOptions() cache.Options {
	own := cache.ByObject{Label: workload.Managed()}
	return cache.Options{
		DefaultTransform: cache.TransformStripManagedFields(),
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Pod{}: own, &corev1.Secret{}: own, &corev1.ConfigMap{}: own, &appsv1.StatefulSet{}: own,
			&corev1.Node{}: {Transform: func(object any) (any, error) {
				if host, ok := object.(*corev1.Node); ok {
					host.ManagedFields, host.Status = nil, corev1.NodeStatus{} // the status lists every image on the host
				}
				return object, nil
			}},
		},
	}
}
