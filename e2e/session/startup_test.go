package session

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestStartUpErrorsSayWhatToDo(t *testing.T) {
	const secret = "hunter2-hunter2"
	s := harness.Shared(t, harness.Redis88)
	seed := s.Cluster.Nodes[0].Addr()
	s.Cluster.Each(t, "ACL", "SETUSER", "weak", "on", ">"+secret, "~*", "&*", "+@all", "-dump")
	t.Cleanup(func() { s.Cluster.Each(t, "ACL", "DELUSER", "weak") })

	for _, c := range []struct {
		flags []string
		want  string
	}{
		{[]string{"--cluster", seed, "--listen", s.Proxy.Addr}, "give another with --listen"},
		{[]string{"--cluster", seed, "--admin", s.Proxy.Admin}, "give another with --admin"},
		{[]string{"--cluster", seed, "--listen", "6379"}, "--listen takes HOST:PORT"},
		{[]string{"--cluster", s.Oracle.Addr()}, "cluster-enabled yes"},
		{[]string{"--cluster", "redis://nobody:" + secret + "@" + seed}, "check --cluster-user"},
		{[]string{"--cluster", "redis://weak:" + secret + "@" + seed}, "'dump' command; grant it"},
		{[]string{"--cluster", "redis://:" + secret + "@" + seed + "/3"}, "database 0"},
		{[]string{"--cluster", "redis://" + seed + "?db=3"}, "without ?options"},
		{[]string{"--cluster", startRedis6(t)}, "needs Redis 7.0+ or Valkey"},
		{[]string{"--cluster", seed, "--memory", "lots"}, "such as 512MiB"},
		{[]string{"--cluster", seed, "--tls-key-file", "key.pem"}, "--tls-cert-file"},
		{[]string{"--cluster", seed, "--cluster-password-file", "absent"}, "--cluster-password-file: open absent"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
		program := exec.CommandContext(ctx, harness.Binary(t), append([]string{"proxy"}, c.flags...)...)
		program.Env = []string{"BITSPAN_LISTEN=127.0.0.1:0", "BITSPAN_ADMIN=127.0.0.1:0"}
		out, err := program.CombinedOutput()
		cancel()
		if err == nil || !strings.Contains(string(out), c.want) || strings.Contains(string(out), secret) {
			t.Errorf("%v ends with %v and prints %q; want %q", c.flags, err, out, c.want)
		}
	}
}

// startRedis6 answers discovery's questions as Redis 6.2 does.
func startRedis6(t *testing.T) string {
	return harness.StartScripted(t, func(conn redcon.Conn, command string) {
		switch command {
		case "CLUSTER NODES":
			conn.WriteBulkString("a :1@2 myself,master - 0 0 0 connected 0-16383\n")
		case "CLUSTER SHARDS":
			conn.WriteError("ERR Unknown subcommand or wrong number of arguments for 'SHARDS'. Try CLUSTER HELP.")
		default:
			conn.WriteArray(0)
		}
	})
}

func TestVersionIsBothACommandAndAFlag(t *testing.T) {
	for _, word := range []string{"version", "--version"} {
		program := exec.CommandContext(t.Context(), harness.Binary(t), word)
		program.Env = []string{"BITSPAN_VERSION=1.2.3"}
		if out, err := program.CombinedOutput(); err != nil || string(out) != "bitspan dev\n" {
			t.Errorf("%s ends with %v and prints %q", word, err, out)
		}
	}
}

func TestAnUnreachableClusterIsWaitedFor(t *testing.T) {
	p := harness.StartProxyWith(t, harness.ProxyOptions{Seeds: harness.FreeAddr(t), Flags: []string{"--timeout", "100ms"}, Unready: true})
	harness.Until(t, "the log says what to check", func() bool { return strings.Contains(p.Log(), "check --cluster") })
	if reply := p.Dial(t).Do("GET", "k"); p.Ready() || !strings.Contains(reply.Text(), "has not reached it yet") {
		t.Errorf("ready is %v, and GET gives %v", p.Ready(), reply)
	}
}

func TestAPasswordFileReadsAsAnEditorSavesIt(t *testing.T) {
	c := harness.SharedCluster(t, harness.Redis88)
	c.Each(t, "ACL", "SETUSER", "proxy", "on", ">pass word", "~*", "&*", "+@all")
	t.Cleanup(func() { c.Each(t, "ACL", "DELUSER", "proxy") })
	file := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(file, []byte("\ufeffpass word\r\n\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	p := harness.StartProxy(t, c, "--cluster-user", "proxy", "--cluster-password-file", file)
	p.Dial(t).Expect(harness.Int(0), "BITOP", "OR", "d", "a", "b")
}
