package harness

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

var builds sync.Map // by name: func() error

// Binary is the path of bitspan, with the race detector if the tests have it.
func Binary(t testing.TB) string {
	t.Helper()
	if Race {
		return Build(t, "race", "-race")
	}
	return PlainBinary(t)
}

// PlainBinary is the path of bitspan as users build it. Measure with this one.
func PlainBinary(t testing.TB) string {
	t.Helper()
	return Build(t, "plain")
}

// Build builds bitspan with the flags of `go build`, once for each variant's name.
func Build(t testing.TB, variant string, flags ...string) string {
	t.Helper()
	path := filepath.Join(Root(), "bin", "test", variant, "bitspan")
	once, _ := builds.LoadOrStore(variant, sync.OnceValue(func() error { return build(path, flags) }))
	must(t, once.(func() error)())
	return path
}

// lastRelease is the commit whose stored data and whose proxies today's code must get along with.
const lastRelease = "8dc7bb1"

// ReleaseBinary is the path of the last release's bitspan, which it builds from the project's history.
func ReleaseBinary(t testing.TB) string {
	t.Helper()
	path := filepath.Join(Root(), "bin", "test", lastRelease, "bitspan")
	if _, err := os.Stat(path); err == nil {
		return path
	}
	const script = `git archive "$1" | tar -xC "$2" && go -C "$2" build -buildvcs=false -o "$3.$$" ./cmd/bitspan && mv "$3.$$" "$3"`
	cmd := exec.Command("sh", "-c", script, "sh", lastRelease, t.TempDir(), path)
	cmd.Dir = Root()
	if output, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("build the last release, which needs a clone with its history: %v\n%s", err, output)
	}
	return path
}

// build lets test processes share one file, which Go links again only when it is stale.
func build(path string, flags []string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	lock, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	cmd := exec.Command("go", append(append([]string{"build", "-buildvcs=false", "-o", path}, flags...), "./cmd/bitspan")...)
	cmd.Dir = Root()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build bitspan: %w\n%s", err, output)
	}
	return readSourceFolders()
}

// readSourceFolders makes `go test` drop a cached result when the proxy's
// sources change: it watches only what the test process itself opens.
func readSourceFolders() error {
	for dir := range strings.FieldsSeq("cmd importer internal planner policy proxy slotmap") {
		if err := filepath.WalkDir(filepath.Join(Root(), dir), func(_ string, _ fs.DirEntry, err error) error { return err }); err != nil {
			return err
		}
	}
	return nil
}
