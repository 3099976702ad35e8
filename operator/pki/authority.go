// Package pki issues and renews certificates, and keeps them in Secrets. Peers
// read a changed Secret at different times, so a new authority is trusted for a
// while before it is used, and the old one for a while after.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
)

const (
	year              = 365 * 24 * time.Hour
	authorityLifetime = 10 * year
	leafLifetime      = year
	// clockSkew backdates a certificate for peers whose clocks are behind.
	clockSkew = time.Hour
)

// Authority is a self-signed certificate with its key.
type Authority struct {
	pair tls.Certificate
	pem  []byte
}

// renewAuthority returns the authority in secret, having replaced one that is
// missing, unreadable or due.
func renewAuthority(secret *corev1.Secret, now time.Time) (*Authority, error) {
	pair, err := keyPair(secret)
	if err != nil || !pair.Leaf.IsCA || !now.Before(renewalTime(pair.Leaf)) {
		pair, err = issue(secret, &x509.Certificate{
			// OpenSSL finds an issuer by its name, so successors must differ in it.
			Subject:               pkix.Name{CommonName: "bitspan authority " + rand.Text()},
			NotBefore:             now.Add(-clockSkew),
			NotAfter:              now.Add(authorityLifetime),
			KeyUsage:              x509.KeyUsageCertSign,
			IsCA:                  true,
			BasicConstraintsValid: true,
			MaxPathLenZero:        true,
		}, nil)
		if err != nil {
			return nil, err
		}
	}
	return &Authority{pair: pair, pem: certificatePEM(pair.Leaf.Raw)}, nil
}

// renewalTime is two thirds of the way through a certificate's life.
func renewalTime(cert *x509.Certificate) time.Time {
	return cert.NotAfter.Add(-cert.NotAfter.Sub(cert.NotBefore) / 3)
}

func keyPair(secret *corev1.Secret) (tls.Certificate, error) {
	return tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
}

// issue puts a new key and its certificate in secret. With no issuer, the
// certificate signs itself.
func issue(secret *corev1.Secret, template *x509.Certificate, issuer *Authority) (tls.Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("generate a key: %w", err)
	}
	parent, signer := template, any(key)
	if issuer != nil {
		parent, signer = issuer.pair.Leaf, issuer.pair.PrivateKey
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, parent, &key.PublicKey, signer)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("sign a certificate: %w", err)
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("encode a key: %w", err)
	}
	put(secret, corev1.TLSCertKey, certificatePEM(certDER))
	put(secret, corev1.TLSPrivateKeyKey, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}))
	return keyPair(secret)
}

func certificatePEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}

func put(secret *corev1.Secret, key string, value []byte) {
	if secret.Data == nil {
		secret.Data = map[string][]byte{}
	}
	secret.Data[key] = value
}
