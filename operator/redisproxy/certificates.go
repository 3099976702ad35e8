package redisproxy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/pki"
)

// ensureControlCertificates returns how to call p's proxies.
func (r *Reconciler) ensureControlCertificates(ctx context.Context, p *v1alpha1.RedisProxy) (*tls.Config, error) {
	_, own, err := pki.EnsureMutual(ctx, r.client,
		owned(p, controlAuthoritySuffix), owned(p, controlServerSuffix), owned(p, controlClientSuffix), controlServerName)
	if err != nil {
		return nil, err
	}
	return pki.ClientConfig(own, controlServerName)
}

// ensureClientCertificate issues the certificate that clients see, or checks
// the user's. The issued one outlives p, because clients trust its authority.
func (r *Reconciler) ensureClientCertificate(ctx context.Context, p *v1alpha1.RedisProxy) error {
	if p.Spec.TLS == nil {
		return nil
	}
	if p.Spec.TLS.SecretName != "" {
		return r.checkClientCertificate(ctx, p)
	}
	authority, err := pki.EnsureAuthority(ctx, r.client, kept(p, clientAuthoritySuffix))
	if err != nil {
		return err
	}
	names := []string{p.Name, p.Name + "." + p.Namespace, serviceHost(p), serviceHost(p) + "." + r.domain, "localhost"}
	_, err = authority.EnsureCertificate(ctx, r.client, kept(p, clientTLSSuffix),
		pki.Request{CommonName: p.Name, DNSNames: names, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}})
	return err
}

func (r *Reconciler) checkClientCertificate(ctx context.Context, p *v1alpha1.RedisProxy) error {
	var secret corev1.Secret
	name := p.Spec.TLS.SecretName
	err := r.client.Get(ctx, client.ObjectKey{Namespace: p.Namespace, Name: name}, &secret)
	if apierrors.IsNotFound(err) {
		return &blockedError{reasonBadTLSSecret, fmt.Sprintf("spec.tls.secretName: there is no Secret %s in this namespace", name)}
	} else if err != nil {
		return err
	}
	for _, f := range clientTLSFiles(p) {
		if len(secret.Data[f.key]) == 0 {
			return &blockedError{reasonBadTLSSecret, fmt.Sprintf("spec.tls.secretName: Secret %s has no %s", name, f.key)}
		}
	}
	if _, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]); err != nil {
		return &blockedError{reasonBadTLSSecret, fmt.Sprintf("spec.tls.secretName: Secret %s: %v", name, err)}
	}
	return nil
}
