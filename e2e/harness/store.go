package harness

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/bitspan/bitspan/internal/localcluster"
)

// The login of every Store.
const (
	StoreAccessKey = "test-access-key"
	StoreSecretKey = "test-secret-key"
)

// Store is SeaweedFS, a real object store that speaks S3's protocol. It starts with no bucket.
type Store struct {
	// Addr is the host and port of its S3 API, which is plain HTTP.
	Addr    string
	process *localcluster.Process
}

// StartStore starts a store whose S3 API listens on host, and whose other parts listen on loopback. It takes
// some seconds more until it stores anything. TEST_SEAWEEDFS names another folder to find weed in.
func StartStore(t testing.TB, host string) *Store {
	t.Helper()
	program := filepath.Join(cmp.Or(os.Getenv("TEST_SEAWEEDFS"), filepath.Join(Root(), ".tools", "seaweedfs", "bin")), "weed")
	if _, err := os.Stat(program); err != nil {
		t.Fatalf("%v; run `make servers`, or set TEST_SEAWEEDFS to the folder with weed", err)
	}
	dir := t.TempDir()
	users := filepath.Join(dir, "users.json")
	must(t, os.WriteFile(users, fmt.Appendf(nil,
		`{"identities": [{"name": "test", "credentials": [{"accessKey": %q, "secretKey": %q}], "actions": ["Admin", "Read", "List", "Write"]}]}`,
		StoreAccessKey, StoreSecretKey), 0o600))
	args := []string{
		"server", "-dir=" + dir, "-ip=127.0.0.1", "-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=1024",
		"-volume.max=64", "-volume.minFreeSpace=0", "-s3", "-s3.config=" + users, "-s3.ip.bind=" + host, "-s3.port.iceberg=0",
	}
	store := &Store{}
	for _, part := range []string{"master", "volume", "filer", "s3"} {
		_, port, _ := net.SplitHostPort(FreeAddr(t))
		_, grpcPort, _ := net.SplitHostPort(FreeAddr(t))
		args = append(args, "-"+part+".port="+port, "-"+part+".port.grpc="+grpcPort)
		store.Addr = net.JoinHostPort(host, port)
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	must(t, err)
	defer func() { _ = log.Close() }()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = dir, []string{"TMPDIR=" + dir, "HOME=" + dir}, log, log
	store.process, err = localcluster.Spawn(cmd)
	must(t, err)
	t.Cleanup(store.Kill)
	Until(t, "the store listens on "+strconv.Quote(store.Addr), func() bool {
		if store.process.Exited() {
			text, _ := os.ReadFile(log.Name())
			t.Fatalf("SeaweedFS has ended:\n%s", text)
		}
		return localcluster.CheckUnused(store.Addr) != nil
	})
	return store
}

// Kill ends the store for good.
func (s *Store) Kill() { s.process.Kill() }
