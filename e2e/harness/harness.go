// Package harness gives tests real servers, the proxy as a real process, a raw
// client, and the means to move slots and break links.
//
// Whatever a function starts is stopped when its test ends, and whatever goes
// wrong fails that test. A package that uses it needs
//
//	func TestMain(m *testing.M) { harness.Main(m) }
package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// Patience bounds each wait. It is far above what an idle machine needs.
const Patience = 90 * time.Second

// Main runs a package's tests, and then stops what they shared.
func Main(m *testing.M) {
	status := m.Run()
	if err := stopShared(); err != nil {
		fmt.Fprintln(os.Stderr, "FAIL:", err)
		status = 1
	}
	os.Exit(status)
}

// Eventually waits until check returns nil, and fails the test with its last
// error if that takes longer than Patience.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	must(t, poll(Patience, check))
}

// Until is Eventually for a condition, which what describes.
func Until(t testing.TB, what string, holds func() bool) {
	t.Helper()
	Eventually(t, func() error {
		if !holds() {
			return fmt.Errorf("waited in vain until %s", what)
		}
		return nil
	})
}

func poll(patience time.Duration, check func() error) error {
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 25*time.Millisecond) {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}

// Root is the repository's top folder.
func Root() string {
	dir, _ := os.Getwd() // a test runs in its package's folder
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Alive reports whether a process runs. An orphan that has ended may stay a zombie, if nothing reaps it.
func Alive(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err == nil && !strings.Contains(string(status), "(zombie)")
}
