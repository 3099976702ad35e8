//go:build kube

package kube

import (
	"crypto/x509"

	"github.com/redis/go-redis/v9"
	corev1 "k8s.io/api/core/v1"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

// bindingOptions knows only what an application would: the Secret that the RedisProxy's status names.
func bindingOptions(n *Namespace, release string) *redis.Options {
	n.T.Helper()
	var (
		proxy  v1alpha1.RedisProxy
		secret corev1.Secret
	)
	n.Get(release, &proxy)
	n.Get(proxy.Status.Binding.Name, &secret)
	text := func(key string) string { return string(secret.Data[key]) }
	options, err := redis.ParseURL(text("uri"))
	n.Check(err)
	if secret.Type != "servicebinding.io/redis" || text("type") != "redis" || options.Addr != text("host")+":"+text("port") || options.Password != text("password") {
		n.T.Errorf("the binding is a %s with %q", secret.Type, secret.Data)
	}
	if options.TLSConfig != nil {
		options.TLSConfig.RootCAs = x509.NewCertPool()
		options.TLSConfig.RootCAs.AppendCertsFromPEM(secret.Data["ca.crt"])
	}
	return options
}

func bindingSecretIsEnoughToConnect(n *Namespace) {
	client := n.Connect(bindingOptions(n, "demo"))
	n.Eventually(Patience, func() error { return client.DBSize(n.T.Context()).Err() })
}
