package redisproxy

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/pki"
)

// access is how proxies reach their cluster: flags, and the Secrets that further flags name files of.
type access struct {
	flags  []string
	mounts []secretMount
}

type secretMount struct {
	volume, secret string
	files          []file
}

func (r *Reconciler) findAccess(ctx context.Context, seen *observation) (access, error) {
	external := seen.proxy.Spec.External
	if external == nil {
		return managedAccess(seen.cluster), nil
	}
	return externalAccess(external, func(field, name string) (map[string][]byte, error) {
		var secret corev1.Secret
		err := r.client.Get(ctx, client.ObjectKey{Namespace: seen.proxy.Namespace, Name: name}, &secret)
		if apierrors.IsNotFound(err) {
			return nil, badSecret(field, "there is no Secret %s in this namespace", name)
		}
		return secret.Data, err
	})
}

func managedAccess(cluster *v1alpha1.RedisCluster) access {
	flags := []string{fmt.Sprintf("--cluster=%s:%d", cluster.NodesHost(), v1alpha1.NodePort), "--cluster-user=" + v1alpha1.ProxyUser}
	files := []file{{v1alpha1.ProxyPasswordKey, "--cluster-password-file"}}
	if cluster.Spec.TLS != nil {
		flags = append(flags, "--cluster-tls", "--cluster-server-name="+cluster.NodesHost())
		files = append(files, file{v1alpha1.NodesCAKey, "--cluster-ca-file"})
	}
	return access{flags, []secretMount{{"cluster", cluster.NodesSecretName(), files}}}
}

// externalAccess checks the Secrets, since a pod that mounts a missing key waits with no word in its status.
func externalAccess(external *v1alpha1.ExternalCluster, read func(field, secret string) (map[string][]byte, error)) (a access, err error) {
	a.flags = []string{"--cluster=" + strings.Join(external.Seeds, ",")}
	if external.Username != "" {
		a.flags = append(a.flags, "--cluster-user="+external.Username)
	}
	if ref := external.PasswordSecretRef; ref != nil {
		if data, err := read("passwordSecretRef", ref.Name); err != nil {
			return a, err
		} else if len(data[ref.Key]) == 0 {
			return a, badSecret("passwordSecretRef", "Secret %s has no %s", ref.Name, ref.Key)
		}
		a.mounts = append(a.mounts, secretMount{"cluster", ref.Name, []file{{ref.Key, "--cluster-password-file"}}})
	}
	tls := external.TLS
	if tls == nil {
		return a, nil
	}
	a.flags = append(a.flags, "--cluster-tls")
	if tls.ServerName != "" {
		a.flags = append(a.flags, "--cluster-server-name="+tls.ServerName)
	}
	if tls.SecretName == "" {
		return a, nil
	}
	data, err := read("tls.secretName", tls.SecretName)
	if err != nil {
		return a, err
	}
	mount := secretMount{volume: "cluster-tls", secret: tls.SecretName}
	for _, f := range []file{{pki.CAKey, "--cluster-ca-file"}, {corev1.TLSCertKey, "--cluster-cert-file"}, {corev1.TLSPrivateKeyKey, "--cluster-key-file"}} {
		if len(data[f.key]) > 0 {
			mount.files = append(mount.files, f)
		}
	}
	if len(mount.files) == 0 || (len(data[corev1.TLSCertKey]) == 0) != (len(data[corev1.TLSPrivateKeyKey]) == 0) {
		return a, badSecret("tls.secretName", "Secret %s needs ca.crt, or tls.crt with tls.key, or all three", tls.SecretName)
	}
	a.mounts = append(a.mounts, mount)
	return a, nil
}

func badSecret(field, format string, args ...any) error {
	return &blockedError{reasonBadSecret, "spec.external." + field + ": " + fmt.Sprintf(format, args...)}
}
