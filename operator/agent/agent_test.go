package agent

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/localcluster"
	"github.com/bitspan/bitspan/operator/node"
)

const password = "a \"password\" with\\ odd\tbytes \xff"

// pod is an agent and a real server on loopback.
type pod struct {
	testing.TB
	config   Config
	settings node.Settings
	revision string
	network  node.Network
	client   *redis.Client
	stop     func()
	// ended has the error of Run, once.
	ended chan error
}

func user(name, rules string) node.User {
	return node.User{Name: name, Rules: rules, Hashes: []string{fmt.Sprintf("%x", sha256.Sum256([]byte(password)))}}
}

func newPod(t *testing.T, engine harness.Engine, config map[string]string) *pod {
	t.Parallel()
	p := preparePod(t, engine)
	p.mount(config)
	p.start()
	return p
}

func preparePod(t testing.TB, engine harness.Engine) *pod {
	port := func() int {
		port, err := localcluster.ReservePort()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(port.Release)
		return port.Number
	}
	// A socket's path must be short, which that of t.TempDir is not.
	run, err := os.MkdirTemp("", "agent")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(run) })
	p := &pod{TB: t, config: Config{
		Cluster: "127.0.0.1", Pod: "pod", IP: "127.0.0.1", Listen: "127.0.0.1", Port: port(), BusPort: port(), AgentPort: port(), TransferPort: port(),
		Server: engine.Server(t), DataDir: t.TempDir(), RunDir: run, SettingsFile: filepath.Join(run, "settings.json"),
		MaxMemory: 100 << 20, HandoverTime: time.Second, Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	}}
	p.settings = node.Settings{
		Users:            []node.User{user(node.OperatorUser, "~* +@all"), user(node.ReplicationUser, "~* +@all")},
		OperatorPassword: []byte(password), ReplicationPassword: []byte(password),
	}
	return p
}

func (p *pod) check(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *pod) mount(config map[string]string) {
	p.settings.Config = map[string]string{"loglevel": "warning"}
	for name, value := range config {
		p.settings.Config[name] = value
	}
	data, err := json.Marshal(p.settings)
	p.check(err)
	p.check(writeFile(p.config.SettingsFile, data))
	p.revision = node.Revision(data)
}

func (p *pod) start() *node.Report {
	p.Helper()
	p.launch()
	return p.applied()
}

// launch starts the agent, which may hold the server's start.
func (p *pod) launch() {
	var err error
	p.network, err = node.NewNetwork(p.config.Cluster, p.config.Port, p.config.AgentPort, p.settings)
	p.check(err)
	// A server that another test is starting holds the last agent's listener between its fork and its exec.
	harness.Eventually(p, func() error {
		unused := func(port int) error {
			return localcluster.CheckUnused(net.JoinHostPort(p.config.Listen, strconv.Itoa(port)))
		}
		return errors.Join(unused(p.config.AgentPort), unused(p.config.TransferPort))
	})
	ctx, cancel := context.WithCancel(context.Background())
	ended, config := make(chan error, 1), p.config
	config.Logger = config.Logger.With("pod", config.Pod)
	p.ended = ended
	go func() { ended <- Run(ctx, config); close(ended) }()
	client := p.network.Connect(p.config.IP)
	p.client, p.stop = client, sync.OnceFunc(func() {
		cancel()
		if err := <-ended; err != nil {
			p.Error(err)
		}
		client.Close()
	})
	stop := p.stop
	p.Cleanup(func() {
		// An orderly stop would hand over, and a failover right after another can hang Redis 8.
		if len(ended) == 0 && errors.Is(client.Do(context.Background(), "shutdown", "nosave", "now", "force").Err(), io.EOF) {
			<-ended
		}
		stop()
	})
}

func (p *pod) applied() (report *node.Report) {
	p.Helper()
	harness.Eventually(p, func() (err error) {
		if report, err = p.network.Ask(p.Context(), p.config.IP); err == nil && report.Revision != p.revision {
			return fmt.Errorf("the report is %+v", report)
		}
		return err
	})
	return report
}

func (p *pod) apply(config map[string]string) *node.Report {
	p.Helper()
	p.mount(config)
	return p.applied()
}

func (p *pod) expect(name, want string) {
	p.Helper()
	if got := p.client.ConfigGet(p.Context(), name); got.Val()[name] != want {
		p.Errorf("%v, want %q", got, want)
	}
}

func TestSettingsApplyLiveOrAskForRestart(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		p := newPod(t, engine, map[string]string{"hz": "20", "save": "60 1 30 5", "databases": "4"})
		p.expect("save", "60 1 30 5")
		p.expect("maxmemory", fmt.Sprint(100<<20))

		// A server in a cluster may report another value of databases than it was given.
		changed := map[string]string{"maxmemory": "50mb", "tcp-backlog": "100", "databases": "4"}
		if report := p.apply(changed); !slices.Equal(report.NeedRestart, []string{"tcp-backlog"}) || report.Rejected != nil {
			t.Errorf("the report is %+v", report)
		}
		p.expect("hz", "10")
		p.expect("maxmemory", fmt.Sprint(50<<20))

		p.stop()
		if report := p.start(); report.NeedRestart != nil {
			t.Errorf("after a restart, the report is %+v", report)
		}
		p.expect("tcp-backlog", "100")
		if report := p.apply(map[string]string{"databases": "4"}); !slices.Equal(report.NeedRestart, []string{"tcp-backlog"}) {
			t.Errorf("with the setting taken away, the report is %+v", report)
		}
	})
}

func TestBadSettingsAreReportedAndStopNothing(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		p := newPod(t, engine, map[string]string{"hz": "20"})
		p.settings.Users = append(p.settings.Users, user("typo", "+nosuchcommand"), user("picky", "+ping (~a:* +get)"))
		bad := map[string]string{"hz": "fast", "timeout": "5\"\nmaxclients \"7", "tcp-keepalive": "77"}
		check := func(report *node.Report) {
			rejected := strings.Join(report.Rejected, "\n")
			if len(report.Rejected) != 3 || !strings.Contains(rejected, "config.hz") || !strings.Contains(rejected, "config.timeout") || !strings.Contains(rejected, "users[typo]") {
				t.Errorf("rejected: %s", rejected)
			}
			p.expect("tcp-keepalive", "77")
			if p.client.ConfigGet(t.Context(), "maxclients").Val()["maxclients"] == "7" {
				t.Error("a value has injected a line")
			}
			if users := p.client.ACLUsers(t.Context()).Val(); !slices.Contains(users, "picky") || slices.Contains(users, "typo") {
				t.Errorf("the users are %v", users)
			}
		}
		check(p.apply(bad))
		p.expect("hz", "20")
		p.stop()
		check(p.start())

		stranger := node.NewClient(redis.Options{Addr: p.network.Addr(p.config.IP)})
		defer stranger.Close()
		if err := stranger.Ping(t.Context()).Err(); !redis.HasErrorPrefix(err, "NOAUTH") {
			t.Errorf("a client without a password got %v", err)
		}
	})
}

func TestDataSurvivesEachChangeOfPersistence(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		p := newPod(t, engine, logged)
		p.check(p.client.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
		var count int64
		increment := func() {
			t.Helper()
			harness.Eventually(t, func() error { return p.client.Exists(t.Context(), "count").Err() })
			if got := p.client.Incr(t.Context(), "count"); got.Val() != count+1 {
				t.Fatalf("%v, want %d", got, count+1)
			}
			count++
		}
		increment()
		for _, config := range []map[string]string{snapshots, logged} { // changed while it is down
			p.stop()
			p.mount(config)
			p.start()
			increment()
		}
		for _, config := range []map[string]string{snapshots, logged} { // changed just before it stops
			p.apply(config)
			increment()
			p.stop()
			p.start()
			increment()
		}
	})
}

func TestImagesModulesAreLoadedAndRulesMayNameTheirCommands(t *testing.T) {
	dir := t.TempDir()
	if out, err := exec.Command("cc", "-shared", "-fPIC", "-o", filepath.Join(dir, "sample.so"), "testdata/module.c").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	if err := errors.Join(
		os.WriteFile(filepath.Join(dir, "empty.so"), nil, 0o755),
		os.WriteFile(filepath.Join(dir, "not-executable.so"), []byte("x"), 0o644),
		os.Mkdir(filepath.Join(dir, "folder.so"), 0o755),
	); err != nil {
		t.Fatal(err)
	}
	p := newPod(t, harness.Redis88, nil)
	p.stop()
	p.config.Modules = FindModules(dir)
	p.settings.Users = append(p.settings.Users, user("sampler", "+sample.ping"))
	p.mount(nil)
	if report := p.start(); report.Rejected != nil {
		t.Errorf("rejected: %q", report.Rejected)
	}
	if got := p.client.Do(t.Context(), "sample.ping"); got.Val() != "from a module" {
		t.Error(got)
	}
}

func TestStartWithSlotsAndWithoutTheirDataIsReported(t *testing.T) {
	p := newPod(t, harness.Redis88, map[string]string{"appendonly": "yes", "save": ""})
	if report := p.applied(); !report.EmptiedAt.IsZero() {
		t.Errorf("a new node reports %+v", report)
	}
	p.check(p.client.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	p.stop()
	if report := p.start(); !report.EmptiedAt.IsZero() {
		t.Errorf("with its log, it reports %+v", report)
	}
	p.apply(map[string]string{"appendonly": "no", "save": ""})
	p.stop()
	if report := p.start(); report.EmptiedAt.IsZero() {
		t.Errorf("with no file, it reports %+v", report)
	}
}
