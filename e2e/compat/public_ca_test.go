package compat

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

// No public authority signs a test's certificate. But one that only names such an issuer shows whether the proxy knows
// it: the refusal then says that the signature did not match that authority's key.
func TestPublicAuthoritiesAreKnownWhereTheSystemHasNone(t *testing.T) {
	t.Parallel()
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		t.Fatal(err)
	}
	issuer := &x509.Certificate{Subject: pkix.Name{
		Country: []string{"US"}, Organization: []string{"Internet Security Research Group"}, CommonName: "ISRG Root X1",
	}}
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	leaf, err := x509.CreateCertificate(rand.Reader, template, issuer, public, private)
	if err != nil {
		t.Fatal(err)
	}
	listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{leaf}, PrivateKey: private}}})
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.(*tls.Conn).HandshakeContext(t.Context())
			_ = conn.Close()
		}
	}()

	empty := t.TempDir() // as in the image
	proxy := harness.StartProxyWith(t, harness.ProxyOptions{
		Seeds: "rediss://" + listener.Addr().String(), Unready: true,
		Env: []string{"SSL_CERT_DIR=" + empty, "SSL_CERT_FILE=" + filepath.Join(empty, "none")},
	})
	harness.Until(t, "the proxy refuses the certificate", func() bool { return strings.Contains(proxy.Log(), "x509:") })
	if !strings.Contains(proxy.Log(), "ISRG Root X1") {
		t.Errorf("the proxy does not know the authority:\n%s", proxy.Log())
	}
}
