// Package dev tests `bitspan dev` as a newcomer meets it.
package dev

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/localcluster"
	"github.com/bitspan/bitspan/slotmap"
)

func TestMain(m *testing.M) { harness.Main(m) }

// server is the one that scripts/test-with-one-server names, or else Valkey.
func server(t *testing.T) string {
	if path := os.Getenv("TEST_DEV_SERVER"); path != "" {
		return path
	}
	return harness.Valkey91.Server(t)
}

type dev struct {
	*localcluster.Process
	temp, outputFile string
}

// start runs `bitspan dev` with only the server's folder on PATH.
func start(t *testing.T, flags ...string) *dev {
	t.Helper()
	d := &dev{temp: t.TempDir(), outputFile: filepath.Join(t.TempDir(), "output")}
	output, err := os.Create(d.outputFile)
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	cmd := exec.Command(harness.Binary(t), append([]string{"dev"}, flags...)...)
	cmd.Env = []string{"PATH=" + filepath.Dir(server(t)), "TMPDIR=" + d.temp}
	cmd.Stdout, cmd.Stderr = output, output
	if d.Process, err = localcluster.Spawn(cmd); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.Kill)
	return d
}

func (d *dev) output() string {
	text, _ := os.ReadFile(d.outputFile)
	return string(text)
}

// awaitGreeting returns the process IDs of the nodes.
func (d *dev) awaitGreeting(t *testing.T) (nodes []int) {
	t.Helper()
	harness.Until(t, "bitspan dev is ready", func() bool {
		if d.Exited() {
			t.Fatal(d.output())
		}
		return strings.Contains(d.output(), "Ctrl-C")
	})
	for _, match := range regexp.MustCompile(`  pid (\d+)`).FindAllStringSubmatch(d.output(), -1) {
		pid, _ := strconv.Atoi(match[1])
		nodes = append(nodes, pid)
	}
	return nodes
}

func (d *dev) expectNoFiles(t *testing.T) {
	t.Helper()
	if left, _ := os.ReadDir(d.temp); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}

// allGone does not go by the nodes' ports, which another test may have taken since.
func allGone(nodes []int) error {
	if i := slices.IndexFunc(nodes, harness.Alive); i >= 0 {
		return fmt.Errorf("the node with pid %d is still running", nodes[i])
	}
	return nil
}

func TestSuggestedCommandsWorkAndCtrlCLeavesNothing(t *testing.T) {
	t.Parallel()
	addr := harness.FreeAddr(t)
	d := start(t, "--listen", addr)
	nodes := d.awaitGreeting(t)
	if len(nodes) != 6 || !strings.Contains(d.output(), d.temp) {
		t.Fatalf("the greeting lacks the nodes or their folder:\n%s", d.output())
	}

	client := harness.Dial(t, addr)
	var replies []harness.Reply
	for _, line := range regexp.MustCompile(`(?m)^  [A-Z].*`).FindAllString(d.output(), -1) {
		replies = append(replies, client.Must(strings.Fields(line)))
	}
	if len(replies) != 5 || replies[3] != harness.Int(1) {
		t.Errorf("BITCOUNT retained should be 1: %v", replies)
	}
	if slotmap.Slot("active:2026-10-20") == slotmap.Slot("active:2026-10-21") {
		t.Error("the example does not cross slots")
	}

	d.Signal(syscall.SIGINT)
	harness.Await(t, "bitspan dev ends", d.Done())
	if err := d.Wait(); err != nil {
		t.Errorf("%v:\n%s", err, d.output())
	}
	if err := allGone(nodes); err != nil {
		t.Error(err)
	}
	d.expectNoFiles(t)
}

func TestNoNodeOutlivesAKilledDev(t *testing.T) {
	t.Parallel()
	d := start(t, "--listen", harness.FreeAddr(t), "--shards", "1", "--replicas", "0")
	nodes := d.awaitGreeting(t)
	if len(nodes) != 1 || allGone(nodes) == nil {
		t.Fatalf("no node runs:\n%s", d.output())
	}
	d.Kill()
	harness.Eventually(t, func() error { return allGone(nodes) })
}

func TestCtrlCWhileStartingLeavesNothing(t *testing.T) {
	t.Parallel()
	d := start(t, "--listen", harness.FreeAddr(t))
	harness.Until(t, "the nodes start", func() bool { return strings.Contains(d.output(), "Starting") })
	d.Signal(syscall.SIGINT)
	harness.Await(t, "bitspan dev ends", d.Done())
	if err := d.Wait(); err != nil {
		t.Errorf("%v:\n%s", err, d.output())
	}
	d.expectNoFiles(t)
}

func TestMistakesAreNamed(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", harness.FreeAddr(t))
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	for want, flags := range map[string][]string{
		"--listen HOST:PORT":   {"--listen", taken.Addr().String()},
		"--shards must be":     {"--shards", "0"},
		"at most 64 nodes":     {"--shards", "33"},
		"give --server":        {"--server", "no-such-server"},
		"Redis 7.0+ or Valkey": {"--server", "/bin/sh"},
		"no-such-policy":       {"--policy", "no-such-policy"},
	} {
		d := start(t, append([]string{"--listen", harness.FreeAddr(t)}, flags...)...)
		harness.Await(t, "bitspan dev ends", d.Done())
		if d.Wait() == nil || !strings.Contains(d.output(), want) {
			t.Errorf("%v: want a failure with %q, got:\n%s", flags, want, d.output())
		}
		d.expectNoFiles(t)
	}
}
