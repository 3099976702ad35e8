// Package crossslot_test checks commands and transactions whose keys are in several slots.
package crossslot_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }

// splitPolicy returns the flags of a proxy that lets writes cross slots.
func splitPolicy(t *testing.T) []string { return transactionsPolicy(t, "Split") }

func transactionsPolicy(t *testing.T, value string) []string {
	file := filepath.Join(t.TempDir(), "policy.yaml")
	policy := "apiVersion: bitspan.dev/v1alpha1\nkind: RoutingPolicy\nmetadata: {name: test}\nspec:\n  crossSlot: {transactions: " + value + "}\n"
	if err := os.WriteFile(file, []byte(policy), 0o600); err != nil {
		t.Fatal(err)
	}
	return []string{"--policy", file}
}

func splitProxy(t *testing.T, c *harness.Cluster, flags ...string) *harness.Proxy {
	return harness.StartProxy(t, c, append(splitPolicy(t), flags...)...)
}

// script turns "SET a 1; GET a" into commands.
func script(text string) []harness.Command {
	var commands []harness.Command
	for line := range strings.SplitSeq(text, ";") {
		commands = append(commands, harness.Command{strings.Fields(line)})
	}
	return commands
}

// run sends a script, and returns the last reply. Only that one may be an error.
func run(t *testing.T, c *harness.Client, text string) harness.Reply {
	t.Helper()
	replies := c.Pipeline(script(text)...)
	if i := slices.IndexFunc(replies[:len(replies)-1], harness.Reply.IsError); i >= 0 {
		t.Fatalf("%s: command %d gave %v", text, i+1, replies[i])
	}
	return replies[len(replies)-1]
}

func expect(t *testing.T, c *harness.Client, text string, want harness.Reply) {
	t.Helper()
	if got := run(t, c, text); got != want {
		t.Fatalf("%s: got %v, want %v", text, got, want)
	}
}

// expectError wants an error that starts with prefix and has all the phrases.
func expectError(t *testing.T, c *harness.Client, text, prefix string, phrases ...string) {
	t.Helper()
	got := run(t, c, text)
	if !got.HasError(prefix) || slices.ContainsFunc(phrases, func(p string) bool { return !strings.Contains(got.Text(), p) }) {
		t.Fatalf("%s: got %q, want %s with %q", text, string(got), prefix, phrases)
	}
}

// same runs a script through the proxy and on the oracle.
func same(t *testing.T, c, oracle *harness.Client, text string) {
	t.Helper()
	if got, want := c.Pipeline(script(text)...), oracle.Pipeline(script(text)...); !slices.Equal(got, want) {
		t.Fatalf("%s:\n got %v\nwant %v", text, got, want)
	}
}

func expectKeys(t *testing.T, c *harness.Cluster, want ...string) {
	t.Helper()
	if got := c.Keys(t); !slices.Equal(got, want) {
		t.Fatalf("the cluster has the keys %q, want %q", got, want)
	}
}
