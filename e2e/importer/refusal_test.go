package importer

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/redcon"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/e2e/importer/rig"
)

func TestADatabaseThatTheTargetLacksIsSaidFirst(t *testing.T) {
	source, stack := filled(t), harness.Shared(t, harness.Redis88)
	rig.Fill(t, database(t, source, 7), 2)
	for _, target := range []string{stack.Proxy.Addr, stack.Cluster.Nodes[0].Addr(), standalone(t, "databases 7").Addr()} {
		rig.Start(t, source.Addr(), target).Fails("nothing was copied: the target lacks database 7 (for 2 keys)")
		harness.Dial(t, target).Expect(harness.Int(0), "DBSIZE")
	}
	rig.Start(t, "redis://"+source.Addr()+"/7", "redis://"+stack.Proxy.Addr+"/99").Fails("the target lacks database 99", "--to redis://HOST/0")
	rig.Start(t, "redis://"+source.Addr()+"/7", stack.Proxy.Addr).Succeeds("copied 2 keys")
}

func TestADumpThatTheTargetCannotReadIsSaidFirst(t *testing.T) {
	t.Parallel()
	source := filled(t)
	harness.On(t, source, "FUNCTION", "LOAD", library)
	valkey := harness.StartStandalone(t, harness.Options{Engine: harness.Valkey91})
	harness.On(t, valkey, "SET", "a", 1)
	for engine, source := range map[harness.Engine]*harness.Node{harness.Redis72: source, harness.Valkey91: source, harness.Redis88: valkey} {
		target := harness.StartStandalone(t, harness.Options{Engine: engine})
		checkTarget := untouched(t, target)
		rig.Start(t, source.Addr(), target.Addr()).Fails("nothing was copied: the target cannot read the source's DUMP")
		checkTarget()
	}
}

// The target hides its modules, so the one vector set must be found among all keys, and it cannot be read.
func TestAModuleThatTheTargetLacksIsSaidFirst(t *testing.T) {
	t.Parallel()
	source, target := filled(t), standalone(t)
	harness.On(t, source, "VADD", "vectors", "VALUES", 2, 1, 2, "a")
	front := harness.StartScripted(t, func(conn redcon.Conn, command string) {
		switch name, _, _ := strings.Cut(strings.ToUpper(command), " "); {
		case name == "RESTORE" && strings.Contains(command, " 1 \x07"): // 7 starts a module's value
			conn.WriteError("ERR Bad data format")
		case name == "RESTORE" || name == "PING":
			conn.WriteString("OK")
		default:
			passReads(t, conn, target, name, command)
		}
	})
	rig.Start(t, source.Addr(), front).Fails(`nothing was copied: the target cannot read the source's DUMP of the key "vectors"`)
}

// passReads has a node answer INFO and TIME, and knows no other command.
func passReads(t *testing.T, conn redcon.Conn, n *harness.Node, name, command string) {
	if name != "INFO" && name != "TIME" {
		conn.WriteError("ERR unknown command '" + name + "', with args beginning with: " + command)
		return
	}
	client, err := harness.TryDial(t, n.Addr())
	if err == nil {
		reply, _ := client.TryDo(strings.Fields(command))
		conn.WriteRaw([]byte(reply))
	}
}

func TestClocksThatDisagreeAreSaidFirst(t *testing.T) {
	t.Parallel()
	target := standalone(t)
	front := harness.StartScripted(t, func(conn redcon.Conn, command string) {
		switch name, _, _ := strings.Cut(strings.ToUpper(command), " "); name {
		case "TIME":
			conn.WriteAny([]string{fmt.Sprint(time.Now().Add(time.Hour).Unix()), "0"})
		case "PING":
			conn.WriteString("PONG")
		default:
			passReads(t, conn, target, name, command)
		}
	})
	rig.Start(t, standalone(t).Addr(), front).Fails("nothing was copied: the clocks")
}

func TestTheSourceIsNeverTheTarget(t *testing.T) {
	const refusal = "nothing was copied: --from and --to lead to the same server"
	source, stack := filled(t), harness.Shared(t, harness.Redis88)
	// Without channels, only the replication ID tells.
	harness.On(t, source, "ACL", "SETUSER", "default", "resetchannels")
	checkSource := untouched(t, source)
	rig.Start(t, source.Addr(), harness.StartRelay(t, source.Addr()).Addr, "--replace").Fails(refusal)
	checkSource()
	node, other := stack.Cluster.Nodes[1].Addr(), harness.StartProxy(t, stack.Cluster).Addr
	for _, pair := range [][2]string{{node, stack.Proxy.Addr}, {stack.Proxy.Addr, node}, {stack.Proxy.Addr, other}} {
		rig.Start(t, pair[0], pair[1], "--replace").Fails(refusal)
	}
}

func TestAValueThatIsTooLargeForTheTargetIsNamed(t *testing.T) {
	t.Parallel()
	for _, size := range []int{2_000_000, 5_000_000} {
		source, target := standalone(t), standalone(t, "proto-max-bulk-len 1mb")
		rig.FillLarge(t, source.Client(), "large", size)
		rig.Start(t, source.Addr(), target.Addr()).Fails(`the key "large"`, "Raise proto-max-bulk-len")
	}
}

func TestAFunctionThatAnotherLibraryHasIsNamedWithTheCure(t *testing.T) {
	t.Parallel()
	source, target := standalone(t), standalone(t)
	harness.On(t, source, "FUNCTION", "LOAD", "#!lua name=new\nredis.register_function('f', function() end)")
	harness.On(t, target, "FUNCTION", "LOAD", "#!lua name=old\nredis.register_function('f', function() end)")
	rig.Start(t, source.Addr(), target.Addr()).Fails("Function f already exists", "FUNCTION DELETE")
}

func TestFollowingNeedsTrackingAndSaysSoFirst(t *testing.T) {
	t.Parallel()
	source, target := filled(t), standalone(t)
	harness.On(t, source, "ACL", "SETUSER", "default", "-client|tracking")
	rig.Start(t, source.Addr(), target.Addr(), "--follow").Fails("nothing was copied: --follow needs CLIENT TRACKING")
}

// readOnlyRights are those that docs/migrating.md gives.
func readOnlyRights(t *testing.T) []string {
	manual, err := os.ReadFile(filepath.Join(harness.Root(), "docs", "migrating.md"))
	_, rest, found := strings.Cut(string(manual), "ACL SETUSER import on '>PASSWORD'")
	if err != nil || !found {
		t.Fatal("the manual has no ACL SETUSER", err)
	}
	line, _, _ := strings.Cut(strings.ReplaceAll(rest, "\\\n", ""), "\n")
	return strings.Fields(strings.ReplaceAll(line, "'", ""))
}

func TestAReadOnlyUserOverTLSWithPasswordsFromAFileAndAVariable(t *testing.T) {
	t.Parallel()
	const password = "pass word#/@:"
	certificates := harness.NewCertificates(t)
	source := harness.StartCluster(t, harness.Options{Shards: 2, TLS: certificates, Password: "other"})
	target := harness.StartStandalone(t, harness.Options{TLS: certificates, Password: "of-the-target"})
	setUser := []any{"ACL", "SETUSER", "import", "on", ">" + password}
	for _, right := range readOnlyRights(t) {
		setUser = append(setUser, right)
	}
	source.Each(t, setUser...)
	for _, n := range source.Nodes {
		rig.FillLarge(t, n.Client(), source.KeyOn(t, n, "large"), 5_000_000)
		harness.On(t, n, "XADD", source.KeyOn(t, n, "stream"), "*", "a", 1)
	}
	source.BeginMigration(t, 0, source.Nodes[1])
	file := filepath.Join(t.TempDir(), "password")
	if err := os.WriteFile(file, []byte("\ufeff"+password+"\r\n\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	args := []string{"--from", "rediss://import@" + source.Nodes[0].Addr(), "--from-password-file", file, "--to", target.Addr(), "--follow", "--verify"}
	for _, side := range []string{"--from", "--to"} {
		args = append(args, side+"-ca-file", certificates.CAFile, side+"-cert-file", certificates.CertFile, side+"-key-file", certificates.KeyFile)
	}
	run := rig.Options{Env: []string{"BITSPAN_TO_PASSWORD=of-the-target"}}.Start(t, args...)
	run.Await("caught up")
	run.Finish()
	rig.Equal(t, 0, source.Nodes, nodes(target))
	for _, n := range source.Nodes {
		if refusals := harness.On(t, n, "ACL", "LOG").([]any); len(refusals) > 0 {
			t.Errorf("the manual's rights are not enough: %v", refusals)
		}
	}
}

func TestNoErrorRepeatsAPassword(t *testing.T) {
	t.Parallel()
	const secret = "4711"
	locked, open := harness.StartStandalone(t, harness.Options{Password: "right"}), standalone(t)
	withoutAuth := standalone(t, `rename-command AUTH ""`, `rename-command HELLO ""`)
	for _, c := range []struct{ from, want string }{
		{"--from=redis://:" + secret + "@" + locked.Addr(), "WRONGPASS"},
		{"--from=" + locked.Addr(), "--from-password-file"},
		{"--from=redis://:" + secret + "@" + withoutAuth.Addr(), "unknown command"},
		{"--from=redis://:" + secret + "@" + open.Addr() + "/x", "--from is not"},
		{"--from=redis://localhost:" + secret + "#x@" + open.Addr(), "--from is not"},
		{"--from=redis://localhost:" + secret + "/x@" + open.Addr(), "--from is not"},
		{"--from=http://:" + secret + "@" + open.Addr(), "--from is not"},
		{"redis://:" + secret + "@" + open.Addr(), "unexpected argument"},
	} {
		run := rig.Options{}.Start(t, c.from, "--to", open.Addr())
		run.Fails(c.want)
		output := run.Output()
		for _, n := range nodes(locked, open, withoutAuth) {
			output = strings.ReplaceAll(output, n.Addr(), "")
		}
		if strings.Contains(output, secret) {
			t.Errorf("%s shows the password", c.from)
		}
	}
}
