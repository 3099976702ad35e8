package dev

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/localcluster"
)

func read(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestTheReadmesCommandsGiveWhatItShows(t *testing.T) {
	readme := read(t, filepath.Join(harness.Root(), "README.md"))
	examples := regexp.MustCompile(`(?m)^\$ redis-cli (.*)\n(.*)`).FindAllStringSubmatch(readme, -1)
	if len(examples) == 0 || !strings.Contains(readme, "\nmake run ") {
		t.Fatal("the README does not show make run and redis-cli")
	}

	harness.PlainBinary(t) // compiling can take longer than any wait may
	addr, tools := harness.FreeAddr(t), filepath.Dir(server(t))
	d := &dev{outputFile: filepath.Join(t.TempDir(), "output")}
	output, err := os.Create(d.outputFile)
	if err != nil {
		t.Fatal(err)
	}
	defer output.Close()
	run := exec.Command("make", "run")
	run.Dir, run.Stdout, run.Stderr = harness.Root(), output, output
	run.Env = append(os.Environ(), "BITSPAN_LISTEN="+addr, "PATH="+tools+string(os.PathListSeparator)+os.Getenv("PATH"))
	if d.Process, err = localcluster.Spawn(run); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(d.Kill)
	nodes := d.awaitGreeting(t)

	_, port, _ := net.SplitHostPort(addr)
	cli := strings.TrimSuffix(server(t), "server") + "cli"
	for _, example := range examples {
		got, err := exec.Command(cli, append([]string{"--no-raw", "-p", port}, strings.Fields(example[1])...)...).CombinedOutput()
		if err != nil || strings.TrimSpace(string(got)) != example[2] {
			t.Errorf("%s gives %q, %v; the README shows %q", example[1], got, err, example[2])
		}
	}
	if err := run.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, func() error { return allGone(nodes) })
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	top, _ := filepath.Glob(filepath.Join(harness.Root(), "*.md"))
	pages, _ := filepath.Glob(filepath.Join(harness.Root(), "docs", "*.md"))
	link, heading := regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	notInAnchors := regexp.MustCompile(`[^\w -]`)
	for _, page := range append(top, pages...) {
		for _, match := range link.FindAllStringSubmatch(read(t, page), -1) {
			target := page
			if match[1] != "" {
				target = filepath.Join(filepath.Dir(page), match[1])
			}
			_, err := os.Stat(target)
			found := err == nil && match[2] == ""
			if err == nil && !found {
				for _, title := range heading.FindAllStringSubmatch(read(t, target), -1) {
					found = found || strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-") == match[2]
				}
			}
			if !found {
				t.Errorf("%s: %s leads nowhere", filepath.Base(page), match[0])
			}
		}
	}
}
