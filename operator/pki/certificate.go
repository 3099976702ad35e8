package pki

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	// CAKey is where a certificate's Secret keeps the authorities to trust,
	// beside tls.crt and tls.key.
	CAKey = "ca.crt"
	// Overlap is how long each stage of a change of authority lasts: well above
	// the time that a kubelet takes to update a mounted Secret.
	Overlap = 10 * time.Minute

	// stageAnnotation holds the time at which the Secret last entered a stage.
	stageAnnotation = "bitspan.dev/certificate-changed"
)

// Request describes a certificate.
type Request struct {
	CommonName string
	DNSNames   []string
	Usages     []x509.ExtKeyUsage
}

// renewCertificate brings secret one stage nearer to holding a fresh
// certificate from a, and trusting a alone. The stages are: trust a as well;
// use a; trust no other. Callers call it far more often than Overlap.
func (a *Authority) renewCertificate(secret *corev1.Secret, want Request, now time.Time) error {
	stageStart, _ := time.Parse(time.RFC3339, secret.Annotations[stageAnnotation]) // unreadable counts as long ago
	enterStage := func() {
		stageStart = now.Truncate(time.Second)
		metav1.SetMetaDataAnnotation(&secret.ObjectMeta, stageAnnotation, stageStart.UTC().Format(time.RFC3339))
	}
	settled := func() bool { return !now.Before(stageStart.Add(Overlap)) }

	if !bytes.Contains(secret.Data[CAKey], a.pem) {
		put(secret, CAKey, slices.Concat(a.pem, secret.Data[CAKey]))
		enterStage()
	}

	pair, err := keyPair(secret)
	usable := err == nil && now.Before(pair.Leaf.NotAfter) && want.describes(pair.Leaf)
	ours := usable && pair.Leaf.CheckSignatureFrom(a.pair.Leaf) == nil
	if !usable || (ours && !now.Before(renewalTime(pair.Leaf))) || (!ours && settled()) {
		_, err = issue(secret, &x509.Certificate{
			Subject:     pkix.Name{CommonName: want.CommonName},
			DNSNames:    want.DNSNames,
			NotBefore:   now.Add(-clockSkew),
			NotAfter:    now.Add(leafLifetime),
			KeyUsage:    x509.KeyUsageDigitalSignature,
			ExtKeyUsage: want.Usages,
		}, a)
		if err != nil {
			return err
		}
		ours = true
		enterStage()
	}

	if ours && settled() {
		put(secret, CAKey, a.pem)
	}
	return nil
}

func (r Request) describes(cert *x509.Certificate) bool {
	return cert.Subject.CommonName == r.CommonName &&
		slices.Equal(cert.DNSNames, r.DNSNames) && slices.Equal(cert.ExtKeyUsage, r.Usages)
}
