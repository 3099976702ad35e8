package compat

import (
	"crypto/tls"
	"os"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

// copyFiles overwrites one set of certificates with another, as a renewal does.
func copyFiles(t *testing.T, from, to *harness.Certificates) {
	for source, target := range map[string]string{from.CAFile: to.CAFile, from.CertFile: to.CertFile, from.KeyFile: to.KeyFile} {
		text, err := os.ReadFile(source)
		if err == nil {
			err = os.WriteFile(target, text, 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestTLSOnBothSidesWithClientCertificatesAndRenewal(t *testing.T) {
	t.Parallel()
	nodes, front := harness.NewCertificates(t), harness.NewCertificates(t)
	cluster := harness.StartCluster(t, harness.Options{TLS: nodes})
	cluster.Each(t, "CONFIG", "SET", "tls-auth-clients", "yes")

	// The proxy starts with a certificate that the nodes do not trust, and gets the right one later.
	back := harness.NewCertificates(t)
	options := cluster.ProxyOptions("--cluster-cert-file", back.CertFile, "--cluster-key-file", back.KeyFile,
		"--tls-cert-file", front.CertFile, "--tls-key-file", front.KeyFile, "--tls-client-ca-file", front.CAFile)
	options.Unready = true
	proxy := harness.StartProxyWith(t, options)
	harness.Until(t, "a node has refused the proxy", func() bool { return strings.Contains(proxy.Log(), "no node of the cluster answers") })
	copyFiles(t, nodes, back)
	proxy.AwaitReady(t)

	admits := func(config *tls.Config) bool {
		conn, err := tls.Dial("tcp", proxy.Addr, config)
		if err != nil {
			return false
		}
		defer conn.Close()
		reply, err := harness.NewClient(t, conn).TryDo("PING")
		return err == nil && reply == harness.Pong
	}
	c, listener := harness.DialTLS(t, proxy.Addr, front.Client), harness.DialTLS(t, proxy.Addr, front.Client)
	c.Must("SETBIT", "a", 80_000_000, 1)
	c.Expect(harness.Int(10_000_001), "BITOP", "OR", "b", "a", "c")
	if size := len(c.Must("GET", "b").Text()); size != 10_000_001 {
		t.Errorf("GET gave %d bytes", size)
	}
	listener.Send("BLPOP", "list", 0)
	awaitBlocked(t, c, 1)
	c.Must("RPUSH", "list", "x")
	expect(t, listener.Receive(), bulks("list", "x"))
	listener.Must("SUBSCRIBE", "news")

	anonymous, stranger, renewed := front.Client.Clone(), front.Client.Clone(), harness.NewCertificates(t)
	anonymous.Certificates, stranger.Certificates = nil, renewed.Client.Certificates
	if admits(anonymous) || admits(stranger) {
		t.Error("a client without a certificate from the authority was served")
	}
	if reply, _ := proxy.Dial(t).TryDo("PING"); reply == harness.Pong {
		t.Error("a client without TLS was served")
	}

	copyFiles(t, renewed, front)
	harness.Until(t, "the renewed certificates are in use", func() bool { return admits(renewed.Client) })
	if admits(front.Client) {
		t.Error("the old certificates are still in use")
	}
	c.Expect(harness.Int(1), "PUBLISH", "news", "still here")
	expect(t, listener.Receive(), bulks("message", "news", "still here"))
}
