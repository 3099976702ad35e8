// Package rig holds what the import's tests and its benchmark share: the import as a process, data of every type,
// a steady writer, and a check of equality that uses none of the import's code.
package rig

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/localcluster"
)

// Import is a `bitspan import` process.
type Import struct {
	t       testing.TB
	process *localcluster.Process
	log     string
}

// Options are for the runs that Start does not fit.
type Options struct {
	// Binary defaults to harness.Binary.
	Binary string
	// Env holds NAME=value pairs. The test's own BITSPAN_* variables are left out.
	Env []string
}

// Start starts an import between two addresses or URLs.
func Start(t testing.TB, from, to string, flags ...string) *Import {
	t.Helper()
	return Options{}.Start(t, append([]string{"--from", from, "--to", to}, flags...)...)
}

// Start starts an import with just these arguments.
func (o Options) Start(t testing.TB, args ...string) *Import {
	t.Helper()
	if o.Binary == "" {
		o.Binary = harness.Binary(t)
	}
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	cmd := exec.Command(o.Binary, append([]string{"import"}, args...)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "BITSPAN_") })
	cmd.Env = append(append(cmd.Env, "GORACE=atexit_sleep_ms=0"), o.Env...)
	cmd.Stdout, cmd.Stderr = log, log
	i := &Import{t: t, log: log.Name()}
	i.process, err = localcluster.Spawn(cmd)
	must(t, err)
	t.Cleanup(func() {
		i.process.Kill()
		if t.Failed() || strings.Contains(i.Output(), "DATA RACE") {
			t.Errorf("the import printed:\n%s", i.Output())
		}
	})
	return i
}

// Output is all that it has printed.
func (i *Import) Output() string {
	text, err := os.ReadFile(i.log)
	must(i.t, err)
	return string(text)
}

// Await waits until it has printed the texts, in this order.
func (i *Import) Await(texts ...string) {
	i.t.Helper()
	harness.Until(i.t, "the import says "+strings.Join(texts, ", then "), func() bool {
		exited := i.process.Exited()
		rest, found := i.Output(), true
		for _, text := range texts {
			if _, rest, found = strings.Cut(rest, text); !found {
				break
			}
		}
		if !found && exited {
			i.t.Fatalf("the import ended without saying %q", texts)
		}
		return found
	})
}

// Signal signals it.
func (i *Import) Signal(signal syscall.Signal) { i.process.Signal(signal) }

// Kill sends SIGKILL and waits for the end.
func (i *Import) Kill() { i.process.Kill() }

// Succeeds waits for the exit status 0, and for the texts.
func (i *Import) Succeeds(texts ...string) {
	i.t.Helper()
	harness.Await(i.t, "the import ends", i.process.Done())
	must(i.t, i.process.Wait())
	i.Await(texts...)
}

// Fails waits for another exit status, and for the texts.
func (i *Import) Fails(texts ...string) {
	i.t.Helper()
	harness.Await(i.t, "the import ends", i.process.Done())
	if i.process.Wait() == nil {
		i.t.Fatal("the import succeeded")
	}
	i.Await(texts...)
}

// Finish presses Ctrl-C, and waits for success.
func (i *Import) Finish() {
	i.t.Helper()
	i.Signal(syscall.SIGINT)
	i.Succeeds("done in")
}

// PeakRSS is the most resident memory that the running import has had, in bytes.
func (i *Import) PeakRSS() int64 {
	i.t.Helper()
	proc, err := procfs.NewProc(i.process.PID())
	must(i.t, err)
	status, err := proc.NewStatus()
	must(i.t, err)
	return int64(status.VmHWM)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
