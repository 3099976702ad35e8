package redisproxy

import (
	"context"
	"net"
	"net/url"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/pki"
)

const bindingType = "redis"

// ensureBinding keeps the Secret that tells an application how to connect. Its password is the one that the
// nodes accept now, which follows the user's a few seconds after a change.
func (r *Reconciler) ensureBinding(ctx context.Context, seen *observation) error {
	p := seen.proxy
	var nodes, certificate corev1.Secret
	if seen.cluster != nil {
		if err := r.client.Get(ctx, client.ObjectKey{Namespace: p.Namespace, Name: seen.cluster.NodesSecretName()}, &nodes); err != nil {
			return client.IgnoreNotFound(err)
		} else if nodes.Data[v1alpha1.ClientPasswordKey] == nil {
			return nil // its controller is about to write it
		}
	}
	if p.Spec.TLS != nil {
		if err := r.client.Get(ctx, client.ObjectKey{Namespace: p.Namespace, Name: clientTLSSecret(p)}, &certificate); err != nil {
			return err
		}
	}
	meta := owned(p, bindingSuffix)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name}, Type: "servicebinding.io/" + bindingType}
	foreign := false
	_, err := controllerutil.CreateOrUpdate(ctx, r.client, secret, func() error {
		// A user's own Secret of this name stays, and does not make working proxies count as not Ready.
		foreign = checkOwner(p, "Secret", secret) != nil
		if !foreign {
			secret.Labels, secret.OwnerReferences = labels.Merge(secret.Labels, meta.Labels), meta.OwnerReferences
			secret.Data = binding(p, nodes.Data[v1alpha1.ClientPasswordKey], certificate.Data[pki.CAKey])
		}
		return nil
	})
	seen.bound = err == nil && !foreign
	return err
}

// binding has the entries that servicebinding.io names. An external cluster's clients bring their own login.
func binding(p *v1alpha1.RedisProxy, password, authority []byte) map[string][]byte {
	port := strconv.Itoa(int(p.Spec.Service.Port))
	uri := url.URL{Scheme: "redis", Host: net.JoinHostPort(serviceHost(p), port)}
	entries := map[string]string{"type": bindingType, "provider": "bitspan", "host": serviceHost(p), "port": port, "ssl": "false"}
	if password := string(node.BarePassword(password)); password != "" {
		entries["username"], entries["password"], uri.User = "default", password, url.UserPassword("default", password)
	}
	if p.Spec.TLS != nil {
		entries["ssl"], entries[pki.CAKey], uri.Scheme = "true", string(authority), "rediss"
	}
	entries["uri"] = uri.String()
	data := map[string][]byte{}
	for key, value := range entries {
		if value != "" {
			data[key] = []byte(value)
		}
	}
	return data
}
