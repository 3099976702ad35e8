package pki

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"github.com/bitspan/bitspan/operator/workload"
)

// +kubebuilder:rbac:groups="",resources=secrets,verbs=get;list;watch;create;update

// ErrForeignSecret means that a Secret of the wanted name is someone else's.
var ErrForeignSecret = errors.New("the operator did not make that Secret, and leaves it alone")

// EnsureAuthority returns the authority kept in the Secret that meta names,
// which it creates or renews as needed. Deleting that Secret rotates the
// authority. No pod should mount it.
func EnsureAuthority(ctx context.Context, c client.Client, meta metav1.ObjectMeta) (*Authority, error) {
	var authority *Authority
	_, err := ensure(ctx, c, meta, func(secret *corev1.Secret) (err error) {
		authority, err = renewAuthority(secret, time.Now())
		return err
	})
	return authority, err
}

// EnsureCertificate keeps tls.crt, tls.key and ca.crt in the Secret that meta
// names, and returns that Secret.
func (a *Authority) EnsureCertificate(ctx context.Context, c client.Client, meta metav1.ObjectMeta, want Request) (*corev1.Secret, error) {
	return ensure(ctx, c, meta, func(secret *corev1.Secret) error { return a.renewCertificate(secret, want, time.Now()) })
}

// EnsureMutual keeps an authority and two certificates from it, with which the operator calls a resource's pods:
// theirs, for serverName, and its own. Theirs is for servers only, so one pod cannot call another.
func EnsureMutual(ctx context.Context, c client.Client, authorityMeta, serverMeta, callerMeta metav1.ObjectMeta, serverName string) (server, caller *corev1.Secret, err error) {
	authority, err := EnsureAuthority(ctx, c, authorityMeta)
	if err != nil {
		return nil, nil, err
	}
	caller, err = authority.EnsureCertificate(ctx, c, callerMeta,
		Request{CommonName: "bitspan-operator", Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
	if err != nil {
		return nil, nil, err
	}
	server, err = authority.EnsureCertificate(ctx, c, serverMeta,
		Request{CommonName: serverName, DNSNames: []string{serverName}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}})
	return server, caller, err
}

// ensure applies the labels and owners in meta when it creates the Secret, and
// later knows the Secret by those labels.
func ensure(ctx context.Context, c client.Client, meta metav1.ObjectMeta, renew func(*corev1.Secret) error) (*corev1.Secret, error) {
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name}}
	_, err := controllerutil.CreateOrUpdate(ctx, c, secret, func() error {
		if secret.ResourceVersion == "" {
			secret.ObjectMeta, secret.Type = *meta.DeepCopy(), corev1.SecretTypeTLS
		} else if !labels.SelectorFromSet(meta.Labels).Matches(labels.Set(secret.Labels)) {
			return ErrForeignSecret
		}
		if len(meta.OwnerReferences) == 0 {
			workload.DropInstanceLabel(secret)
		}
		return renew(secret)
	})
	if err != nil {
		return nil, fmt.Errorf("keep the certificate in Secret %s: %w", meta.Name, err)
	}
	return secret, nil
}

// ClientConfig presents the certificate in secret, and accepts a server whose
// certificate is for serverName and comes from an authority in its ca.crt.
func ClientConfig(secret *corev1.Secret, serverName string) (*tls.Config, error) {
	pair, err := keyPair(secret)
	if err != nil {
		return nil, fmt.Errorf("read tls.crt and tls.key of Secret %s: %w", secret.Name, err)
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(secret.Data[CAKey]) {
		return nil, fmt.Errorf("the %s of Secret %s holds no certificate", CAKey, secret.Name)
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}, RootCAs: roots, ServerName: serverName}, nil
}
