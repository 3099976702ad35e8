package localcluster_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/localcluster"
)

const parentDirVariable = "TEST_PARENT_DIR"

func TestServersEndWhenTheirParentIsKilled(t *testing.T) {
	if dir := os.Getenv(parentDirVariable); dir != "" {
		beParent(t, dir)
		return
	}
	parent := exec.Command(os.Args[0], "-test.run", t.Name())
	parent.Env = append(os.Environ(), parentDirVariable+"="+t.TempDir())
	_, errIn := parent.StdinPipe()
	output, errOut := parent.StdoutPipe()
	if err := parent.Start(); err != nil || errIn != nil || errOut != nil {
		t.Fatal(err, errIn, errOut)
	}
	line, _ := bufio.NewReader(output).ReadString('\n')
	var running, frozen int
	if _, err := fmt.Sscan(line, &running, &frozen); err != nil || !harness.Alive(running) || !harness.Alive(frozen) {
		t.Errorf("the parent started no servers: %q", line)
	}
	_ = parent.Process.Kill()
	_ = parent.Wait()
	harness.Until(t, "both servers are gone", func() bool { return !harness.Alive(running) && !harness.Alive(frozen) })
}

func beParent(t *testing.T, dir string) {
	var nodes [2]*localcluster.Node
	for i := range nodes {
		var err error
		nodes[i], err = localcluster.StartStandalone(t.Context(), localcluster.Options{Server: harness.Redis88.Server(t), Dir: dir})
		if err != nil {
			t.Fatal(err)
		}
	}
	nodes[1].Freeze()
	fmt.Println(nodes[0].PID(), nodes[1].PID())
	_, _ = io.Copy(io.Discard, os.Stdin)
	nodes[0].Stop()
	nodes[1].Stop()
}

func TestAServerThatCannotStartSaysWhy(t *testing.T) {
	dir := t.TempDir()
	_, err := localcluster.Start(t.Context(), localcluster.Options{
		Server: harness.Redis88.Server(t), Dir: dir, Shards: 2, Config: []string{"no-such-setting yes"},
	})
	if err == nil || !strings.Contains(err.Error(), "no-such-setting") {
		t.Errorf("got %v", err)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("left behind: %v", left)
	}
}
