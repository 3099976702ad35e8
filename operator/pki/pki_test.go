package pki

import (
	"bytes"
	"crypto/x509"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
)

var request = Request{CommonName: "node", DNSNames: []string{"node.test"}, Usages: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}}

// world is the two Secrets, and a clock.
type world struct {
	t        *testing.T
	ca, leaf corev1.Secret
	now      time.Time
}

func newWorld(t *testing.T) *world {
	return &world{t: t, now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}
}

func (w *world) renew(want Request) {
	w.t.Helper()
	authority, err := renewAuthority(&w.ca, w.now)
	if err != nil {
		w.t.Fatal(err)
	}
	if err := authority.renewCertificate(&w.leaf, want, w.now); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) verify(verifier, peer *corev1.Secret, name string) error {
	pair, err := keyPair(peer)
	if err != nil {
		return err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(verifier.Data[CAKey])
	_, err = pair.Leaf.Verify(x509.VerifyOptions{Roots: roots, CurrentTime: w.now, DNSName: name})
	return err
}

// step renews, checks that a peer with the last version of the Secret and one
// with the new version accept each other, and moves on: to the next stage if there was a change.
func (w *world) step() {
	w.t.Helper()
	before := w.leaf.DeepCopy()
	w.renew(request)
	for _, err := range []error{w.verify(before, &w.leaf, "node.test"), w.verify(&w.leaf, before, "node.test")} {
		if err != nil {
			w.t.Fatalf("at %s: %v", w.now, err)
		}
	}
	after := w.leaf.DeepCopy()
	if after.String() == before.String() {
		w.now = w.now.Add(year / 10)
		return
	}
	due := w.now.Add(Overlap)
	w.now = due.Add(-time.Second)
	w.renew(request)
	if after.String() != w.leaf.String() {
		w.t.Fatalf("the Secret changed before %s", due)
	}
	w.now = due
}

func TestPeersAcceptEachOtherThroughDecadesOfRenewals(t *testing.T) {
	w := newWorld(t)
	w.renew(request)
	first := w.leaf.DeepCopy()
	for end := w.now.Add(25 * year); w.now.Before(end); {
		w.step()
	}
	if bytes.Contains(w.leaf.Data[CAKey], first.Data[CAKey]) {
		t.Error("the first authority is still trusted")
	}
}

func TestDeletingTheAuthorityRotatesItWithOverlap(t *testing.T) {
	w := newWorld(t)
	w.renew(request)
	first, start := w.leaf.DeepCopy(), w.now
	w.ca = corev1.Secret{}
	w.step()
	w.step()
	if got := w.now.Sub(start); got != 2*Overlap {
		t.Errorf("the rotation takes %s, want %s", got, 2*Overlap)
	}
	w.renew(request)
	if w.verify(&w.leaf, first, "node.test") == nil {
		t.Error("a certificate from the deleted authority is still accepted")
	}
}

func TestUnusableCertificateIsReplacedAtOnce(t *testing.T) {
	for name, spoil := range map[string]func(*world, *Request){
		"expired":     func(w *world, _ *Request) { w.now = w.now.Add(11 * year) },
		"garbled":     func(w *world, _ *Request) { w.leaf.Data[corev1.TLSCertKey] = []byte("junk") },
		"other names": func(_ *world, r *Request) { r.DNSNames = []string{"other.test"} },
	} {
		t.Run(name, func(t *testing.T) {
			w, want := newWorld(t), request
			w.renew(want)
			spoil(w, &want)
			w.renew(want)
			if err := w.verify(&w.leaf, &w.leaf, want.DNSNames[0]); err != nil {
				t.Error(err)
			}
		})
	}
}
