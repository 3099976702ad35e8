package control

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/controlapi"
	"github.com/bitspan/bitspan/policy"
	"github.com/bitspan/bitspan/proxy/config/certificates"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

var quiet = slog.New(slog.DiscardHandler)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newReceiver() (*Receiver, *replicas.Router) {
	router := replicas.New(replicas.Config{})
	return NewReceiver("host", router.Apply, quiet), router
}

func limited(serial uint64, limit int) *controlapi.Snapshot {
	return &controlapi.Snapshot{
		Serial:    serial,
		Policy:    &controlapi.Policy{Name: "demo", Generation: 1, Spec: fmt.Sprintf(`{"limits":{"maxBitOffset":%d}}`, limit)},
		NodeZones: map[string]string{"id": "b"},
		HostZones: map[string]string{"host": "a", "other": "b"},
	}
}

func limit(router *replicas.Router) uint64 { return router.Policy().Base().MaxBitOffset }

// inBackground runs a task until the test ends.
func inBackground(t *testing.T, task func(context.Context)) {
	var running sync.WaitGroup
	running.Go(func() { task(t.Context()) })
	t.Cleanup(running.Wait)
}

func serve(t *testing.T, r *Receiver, files certificates.Files, caller *tls.Config) controlapi.ControlClient {
	source, err := certificates.Open(files, quiet)
	check(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	inBackground(t, func(ctx context.Context) {
		if err := r.Serve(ctx, listener, source.Server()); err != nil {
			t.Error(err)
		}
	})
	conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(), grpc.WithTransportCredentials(credentials.NewTLS(caller)))
	check(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return controlapi.NewControlClient(conn)
}

func TestHighestSerialWinsAndABadSnapshotChangesNothing(t *testing.T) {
	receiver, router := newReceiver()
	certs := harness.NewCertificates(t)
	proxy := serve(t, receiver, certificates.Files{Cert: certs.CertFile, Key: certs.KeyFile, CA: certs.CAFile}, certs.Client)

	for _, offered := range []*controlapi.Snapshot{limited(5, 50), limited(4, 40), limited(5, 51)} {
		held, err := proxy.Apply(t.Context(), offered)
		if err != nil || held.GetSerial() != 5 || limit(router) != 50 {
			t.Fatalf("after %v: holds %v with limit %d, %v", offered, held, limit(router), err)
		}
	}
	if got := router.InForce(); got.Zones.Proxy != "a" || got.Zones.Nodes["id"] != "b" || got.Name != "demo" || got.Version != "1" {
		t.Errorf("in force: %+v", got)
	}

	for spec, field := range map[string]string{`{"reads":{"from":"Afar"}}`: "spec.reads.from", `{"newer":true}`: "newer"} {
		_, err := proxy.Apply(t.Context(), &controlapi.Snapshot{Serial: 9, Policy: &controlapi.Policy{Spec: spec}})
		if status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), field) {
			t.Errorf("%s: %v", spec, err)
		}
	}
	if held, err := proxy.GetStatus(t.Context(), &controlapi.GetStatusRequest{}); held.GetSerial() != 5 || limit(router) != 50 {
		t.Errorf("holds %v with limit %d, %v", held, limit(router), err)
	}

	_, err := proxy.Apply(t.Context(), &controlapi.Snapshot{Serial: 6})
	if err != nil || limit(router) != policy.DefaultMaxBitOffset {
		t.Errorf("with no policy the limit is %d, %v", limit(router), err)
	}
}

func TestCallerNeedsAVerifiedCertificate(t *testing.T) {
	certs := harness.NewCertificates(t)
	anonymous := certs.Client.Clone()
	anonymous.Certificates = nil
	for name, c := range map[string]struct {
		authority string
		caller    *tls.Config
	}{
		"no certificate":     {certs.CAFile, anonymous},
		"another authority":  {harness.NewCertificates(t).CAFile, certs.Client},
		"no authority given": {"", certs.Client},
	} {
		receiver, router := newReceiver()
		proxy := serve(t, receiver, certificates.Files{Cert: certs.CertFile, Key: certs.KeyFile, CA: c.authority}, c.caller)
		if _, err := proxy.Apply(t.Context(), limited(1, 10)); err == nil || limit(router) == 10 {
			t.Errorf("%s: the limit is %d, %v", name, limit(router), err)
		}
	}
}

func TestFileIsFollowedButNeverUndoesANewerSnapshot(t *testing.T) {
	receiver, router := newReceiver()
	path := filepath.Join(t.TempDir(), "snapshot.json")
	write := func(serial int) {
		text := fmt.Sprintf(`{"serial":"%d","policy":{"spec":"{\"limits\":{\"maxBitOffset\":%d}}"}}`, serial, serial*10)
		check(t, os.WriteFile(path, []byte(text), 0o600))
	}
	for _, bad := range []string{"", "{", `{"serial":"1","policy":{"spec":"[]"}}`} {
		check(t, os.WriteFile(path, []byte(bad), 0o600))
		if _, err := receiver.Open(path); err == nil || !strings.Contains(err.Error(), path) {
			t.Errorf("opening %q: %v", bad, err)
		}
	}

	write(1)
	file, err := receiver.Open(path)
	if err != nil || limit(router) != 10 {
		t.Fatalf("at start the limit is %d, %v", limit(router), err)
	}
	check(t, receiver.offer(limited(3, 30)))
	write(2)
	if err := file.Open(); err != nil || limit(router) != 30 {
		t.Fatalf("after an older file the limit is %d, %v", limit(router), err)
	}
	inBackground(t, file.Run)
	write(4)
	harness.Until(t, "the newer file is in force", func() bool { return limit(router) == 40 })
}
