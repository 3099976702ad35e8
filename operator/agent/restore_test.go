package agent

import (
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/agentapi"
	"github.com/bitspan/bitspan/operator/backup"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
)

var streaming = map[string]string{"appendonly": "yes", "save": "", "repl-diskless-sync-delay": "0", "enable-debug-command": "yes"}

// site is a store, and what an operator needs to call agents.
type site struct {
	endpoint     string
	certificates *harness.Certificates
}

func newSite(t testing.TB) site {
	store := harness.StartStore(t, "127.0.0.1")
	s3, err := minio.New(store.Addr, &minio.Options{Creds: credentials.NewStaticV4(harness.StoreAccessKey, harness.StoreSecretKey, "")})
	if err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, func() error { return s3.MakeBucket(t.Context(), "backups", minio.MakeBucketOptions{}) })
	return site{"http://" + store.Addr, harness.NewCertificates(t)}
}

func (s site) folder(t testing.TB) *agentapi.Folder {
	return &agentapi.Folder{Url: "s3://backups/" + t.Name(), Endpoint: s.endpoint, AccessKeyId: harness.StoreAccessKey, SecretAccessKey: harness.StoreSecretKey}
}

// start starts a pod that admits the site's operator. One that is restoring waits to be filled.
func (s site) start(t testing.TB, engine harness.Engine, config map[string]string, restoring bool) *pod {
	p := preparePod(t, engine)
	read := func(path string) []byte {
		data, err := os.ReadFile(path)
		p.check(err)
		return data
	}
	p.config.MaxMemory, p.settings.Restoring = 0, restoring
	p.settings.TransferTLS = &node.Certificate{CA: read(s.certificates.CAFile), Cert: read(s.certificates.CertFile), Key: read(s.certificates.KeyFile)}
	p.mount(config)
	if report := p.start(); report.AwaitsRestore != restoring || !report.Transfers() {
		t.Fatalf("the report is %+v", report)
	}
	return p
}

func (s site) agents(p *pod) backup.Agents {
	return backup.Agents{TLS: s.certificates.Client, Addr: func(ip string) string { return net.JoinHostPort(ip, strconv.Itoa(p.config.TransferPort)) }}
}

func (p *pod) described() *step.Pod {
	described := &step.Pod{Name: p.config.Pod, IP: p.config.IP}
	_, _ = p.network.Observe(p.Context(), described) // one that waits has no node
	return described
}

func (p *pod) serveAll() {
	p.check(p.client.ClusterAddSlotsRange(p.Context(), 0, 16383).Err())
	p.awaitService()
}

func (p *pod) awaitService() {
	harness.Eventually(p, func() error { return p.client.Exists(p.Context(), "{a}").Err() })
}

func (s site) backUp(p *pod, folder *agentapi.Folder) *agentapi.File {
	var manifest *agentapi.Manifest
	harness.Eventually(p, func() error { // a busy machine can make the pause run out
		me := p.described()
		attempt, err := backup.Prepare(p.Context(), s.agents(p), p.network, []backup.Shard{{Primary: me, Sources: []*step.Pod{me}}}, folder)
		if err != nil {
			return err
		}
		defer attempt.Close()
		if err = attempt.Begin(); err == nil {
			manifest, err = attempt.Finish()
		}
		return err
	})
	return manifest.GetFiles()[0]
}

// fill returns why the volume could not be filled, if so.
func (s site) fill(p *pod, folder *agentapi.Folder, file *agentapi.File) (failure string) {
	harness.Eventually(p, func() error {
		state, err := s.agents(p).Restore(p.Context(), &step.Pod{IP: p.config.IP}, folder, file)
		failure = state.GetFailure()
		if err == nil && failure == "" && !state.GetDone() {
			return errors.New("the file is still on its way")
		}
		return err
	})
	return failure
}

// release ends the restore, with the files of the backup at url.
func (p *pod) release(url string, config map[string]string) {
	p.settings.Restoring, p.settings.Restored = false, url
	p.apply(config)
}

func TestRestore(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	for _, engine := range harness.Engines {
		t.Run("GivesBackEveryKindOfData/"+string(engine), func(t *testing.T) { givesBackEverything(t, s, engine) })
	}
	t.Run("Refuses", func(t *testing.T) { refuses(t, s) })
}

func givesBackEverything(t *testing.T, s site, engine harness.Engine) {
	t.Parallel()
	config := map[string]string{"repl-diskless-sync-delay": "0", "enable-debug-command": "yes", "appendonly": "yes", "save": ""}
	commands := []string{
		"set {a}string x pxat 4102444800000", "setbit {a}bits 1000000 1", "rpush {a}list a b", "sadd {a}set a b", "zadd {a}sorted 1 a", "pfadd {a}count a",
		"hset {a}hash f 1 g 2", "xadd {a}stream 1-1 f 1", "xgroup create {a}stream group 0", "xreadgroup group group reader streams {a}stream >", "set {b}stray x",
	}
	if engine != harness.Redis72 {
		commands = append(commands, "hpexpireat {a}hash 4102444800000 fields 1 f")
	}
	if engine == harness.Valkey91 {
		config["cluster-databases"] = "4"
		commands = append(commands, "copy {a}list {a}copy db 3", "copy {b}stray {b}copy db 3")
	}
	source, folder := s.start(t, engine, config, false), s.folder(t)
	source.serveAll()
	for _, command := range commands {
		source.check(source.client.Do(t.Context(), words(strings.Fields(command))...).Err())
	}
	source.check(source.client.FunctionLoad(t.Context(), "#!lua name=sample\nredis.register_function('one', function() return 1 end)").Err())
	file := s.backUp(source, folder)
	// As if the slot of {b} had just moved to another shard.
	moved := int(source.client.ClusterKeySlot(t.Context(), "b").Val())
	slots := step.AllSlots().Minus(step.Span(moved, moved))
	file.Slots = slots.String()
	source.check(source.client.Del(t.Context(), "{b}stray").Err())
	if engine == harness.Valkey91 {
		source.check(source.client.Eval(t.Context(), "redis.call('select', 3) return redis.call('del', KEYS[1])", []string{"{b}copy"}).Err())
	}

	target := s.start(t, engine, config, true)
	if failure := s.fill(target, folder, file); failure != "" {
		t.Fatal(failure)
	}
	target.stop() // as if its pod were replaced before the other shards have their files
	target.start()
	target.release(folder.GetUrl(), config)
	for range 2 {
		target.awaitService()
		for _, command := range []string{"debug digest", "fcall one 0", "hpexpiretime {a}hash fields 2 f g", "xpending {a}stream group", "pexpiretime {a}string"} {
			got, want := target.client.Do(t.Context(), words(strings.Fields(command))...), source.client.Do(t.Context(), words(strings.Fields(command))...)
			if got.String() != want.String() || want.Err() != nil && !strings.HasPrefix(command, "hp") {
				t.Errorf("got %v, want %v", got, want)
			}
		}
		if me := target.described(); me.Node.Slots.String() != slots.String() || me.ID == source.described().ID {
			t.Errorf("the node is %s, with %+v", me.ID, me.Node)
		}
		target.stop()
		target.start()
	}
}

func refuses(t *testing.T, s site) {
	t.Parallel()
	source, folder := s.start(t, harness.Redis88, streaming, false), s.folder(t)
	source.serveAll()
	source.check(source.client.Eval(t.Context(), "for i = 1, 30000 do redis.call('set', '{a}' .. i, string.rep('x', 100)) end return 1", []string{"{a}"}).Err())
	file := s.backUp(source, folder)
	expect := func(p *pod, want string) {
		t.Helper()
		if got := s.fill(p, folder, file); !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("the failure is %q, want %q", got, want)
		}
	}

	expect(source, "never overwrites")
	source.stop()
	source.settings.Restoring, source.settings.Restored = true, folder.GetUrl()
	source.mount(streaming)
	if report := source.start(); report.AwaitsRestore || source.client.DBSize(t.Context()).Val() != 30000 {
		t.Errorf("a node with data reports %+v", report)
	}
	expect(source, "never overwrites")

	expect(s.start(t, harness.Redis72, streaming, true), "cannot load "+file.GetName()+", which Redis 8.8")
	expect(s.start(t, harness.Redis88, map[string]string{"maxmemory": "2mb"}, true), "maxmemory is 2 MiB")

	target, sum := s.start(t, harness.Redis88, streaming, true), file.GetSha256()
	file.Sha256 = strings.Repeat("0", len(sum))
	expect(target, fmt.Sprintf("%s/%s has the SHA-256", folder.GetUrl(), file.GetName()))
	file.Sha256 = sum
	expect(target, "")
	target.release("", streaming) // the restore was given up
	if _, err := os.Stat(filepath.Join(target.config.DataDir, restoreDir)); err == nil || target.client.DBSize(t.Context()).Val() != 0 {
		t.Error("a node has kept the files of a restore that was given up")
	}

	for name, shown := range map[string][]tls.Certificate{"no": nil, "another authority's": harness.NewCertificates(t).Client.Certificates} {
		stranger := s.agents(source)
		stranger.TLS = stranger.TLS.Clone()
		stranger.TLS.Certificates = shown
		if err := stranger.Remove(t.Context(), source.described(), folder); err == nil {
			t.Errorf("a caller with %s certificate is served", name)
		}
	}
}

// BenchmarkBackup measures one node with 2 GiB that does not compress, and a store on the same machine.
func BenchmarkBackup(b *testing.B) {
	const valueSize, batch, batches = 1 << 10, 1 << 10, 2 << 10
	s := newSite(b)
	source, folder := s.start(b, harness.Redis88, map[string]string{"appendonly": "no", "save": "", "repl-diskless-sync-delay": "0"}, false), s.folder(b)
	source.serveAll()
	s.backUp(source, folder) // the store's first write is slow
	random, value := rand.NewChaCha8([32]byte{}), make([]byte, valueSize)
	for i := range batches {
		pipe := source.client.Pipeline()
		for j := range batch {
			_, _ = random.Read(value)
			pipe.Set(b.Context(), strconv.Itoa(i*batch+j), string(value), 0)
		}
		_, err := pipe.Exec(b.Context())
		source.check(err)
	}
	file := s.backUp(source, folder)
	b.Run("redis-cli", func(b *testing.B) {
		for b.Loop() {
			cli := exec.CommandContext(b.Context(), harness.Redis88.Tool(b, "cli"), "-p", strconv.Itoa(source.config.Port),
				"--user", node.OperatorUser, "--rdb", filepath.Join(b.TempDir(), "dump.rdb"))
			cli.Env = []string{"REDISCLI_AUTH=" + password}
			if out, err := cli.CombinedOutput(); err != nil {
				b.Fatalf("%v: %s", err, out)
			}
		}
	})
	b.Run("backup", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			s.backUp(source, folder)
		}
	})
	b.Run("restore", func(b *testing.B) {
		b.ReportAllocs()
		for b.Loop() {
			target := s.start(b, harness.Redis88, streaming, true)
			if failure := s.fill(target, folder, file); failure != "" {
				b.Fatal(failure)
			}
			target.release(folder.GetUrl(), streaming)
			if keys := target.client.DBSize(b.Context()); keys.Val() != batch*batches {
				b.Fatal(keys)
			}
		}
	})
}
