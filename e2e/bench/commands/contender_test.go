package commands

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/localcluster"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	direct  = "direct"
	bitspan = "bitspan"
)

// contender is one way for the load to reach servers.
type contender struct {
	name string
	// target takes the load, and writer the values that it reads.
	target, writer target
	// pid is a process of the proxy's group, or zero.
	pid int
	// replicas, if any, have to serve the reads.
	replicas []*harness.Node
}

func startContenders(t testing.TB, m machine, with setup) (*harness.Cluster, []contender) {
	options := harness.Options{Shards: with.shards}
	if with.tls {
		options.TLS = harness.NewCertificates(t)
	}
	if with.replicas {
		options.Replicas = 1
	}
	cluster := harness.StartCluster(t, options)
	cpus := m.proxyCPUs(with.cores)
	contenders := []contender{startBitspan(t, cluster, cpus)}
	switch {
	case with.tls:
	case *peer != "":
		contenders = append(contenders, startPeer(t, cluster, cpus, with))
	case !with.replicas && with.cores == 1:
		contenders = append(contenders, startTwemproxy(t, cpus, with.shards))
	}
	contenders = append(contenders, directAccess(t, cluster))
	for i := range contenders {
		contenders[i].replicas = cluster.Nodes[with.shards:]
	}
	return cluster, contenders
}

func startBitspan(t testing.TB, cluster *harness.Cluster, cpus string) contender {
	options := cluster.ProxyOptions()
	// Pinned from its start, it sizes itself to the cores that it has.
	options.Binary = writeFile(t, "pinned", "#!/bin/sh\nexec taskset -c \"$CPUS\" \"$BINARY\" \"$@\"\n")
	options.Env = append(options.Env, "CPUS="+cpus, "BINARY="+harness.PlainBinary(t))
	if cluster.Options.Replicas > 0 {
		options.Flags = append(options.Flags, "--policy", filepath.Join(harness.Root(), "deploy", "examples", "policy-replica-reads.yaml"))
	}
	certificates := cluster.Options.TLS
	if certificates != nil {
		options.Flags = append(options.Flags, "--tls-cert-file", certificates.CertFile, "--tls-key-file", certificates.KeyFile)
	}
	proxy := harness.StartProxyWith(t, options)
	to := proxyTarget(proxy.Addr, cmp.Or(certificates, &harness.Certificates{}).Client)
	return contender{name: bitspan, target: to, writer: to, pid: proxy.PID()}
}

func startPeer(t testing.TB, cluster *harness.Cluster, cpus string, with setup) contender {
	addr, reads := harness.FreeAddr(t), "primary"
	if with.replicas {
		reads = "replica"
	}
	cmd := exec.CommandContext(t.Context(), "taskset", "-c", cpus, "sh", "-c", *peer)
	cmd.Env = append(os.Environ(), "BENCH_LISTEN="+addr, "BENCH_CLUSTER="+strings.Join(cluster.Addrs()[:with.shards], ","),
		"BENCH_THREADS="+strconv.Itoa(with.cores), "BENCH_READS="+reads)
	program, _, _ := strings.Cut(strings.TrimSpace(*peer), " ")
	return spawn(t, filepath.Base(program), addr, cmd)
}

// startTwemproxy gives it standalone servers, since it does not know clusters.
func startTwemproxy(t testing.TB, cpus string, shards int) contender {
	program, err := exec.LookPath("nutcracker")
	if err != nil {
		t.Fatalf("%v; install twemproxy (Debian's nutcracker, in /usr/sbin), or name another peer", err)
	}
	addr := harness.FreeAddr(t)
	config := fmt.Sprintf("bench:\n  listen: %s\n  redis: true\n  preconnect: true\n  backlog: 1024\n"+
		"  hash: fnv1a_64\n  distribution: modula\n  servers:\n", addr)
	for range shards {
		config += fmt.Sprintf("    - %s:1\n", harness.StartStandalone(t, harness.Options{}).Addr())
	}
	host, port, _ := strings.Cut(harness.FreeAddr(t), ":")
	return spawn(t, "twemproxy", addr, exec.CommandContext(t.Context(), "taskset", "-c", cpus, program,
		"-c", writeFile(t, "twemproxy.yaml", config), "-a", host, "-s", port, "-o", "/dev/stderr", "-p", filepath.Join(t.TempDir(), "pid")))
}

// spawn starts a peer, and waits until it takes writes.
func spawn(t testing.TB, name, addr string, cmd *exec.Cmd) contender {
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	process, err := localcluster.Spawn(cmd)
	must(t, err)
	t.Cleanup(process.Kill)
	c := contender{name: name, target: proxyTarget(addr, nil), writer: proxyTarget(addr, nil), pid: process.PID()}
	harness.Eventually(t, func() error {
		if process.Exited() {
			output, _ := os.ReadFile(log.Name())
			t.Fatalf("%s ended, but must stay in the foreground:\n%s", name, output)
		}
		return c.store(t, get16B)
	})
	return c
}

// directAccess is a cluster client that knows the slots.
func directAccess(t testing.TB, cluster *harness.Cluster) contender {
	primaries := cluster.Nodes[:cluster.Options.Shards]
	entries, err := primaries[0].Entries(t.Context())
	must(t, err)
	writer := target{
		addrs: cluster.Addrs()[:len(primaries)],
		tls:   cmp.Or(cluster.Options.TLS, &harness.Certificates{}).Client,
		serverOf: func(key string) int {
			slot := slotmap.Slot(key)
			return slices.IndexFunc(primaries, func(n *harness.Node) bool { return entries[n.ID].Owns(slot) })
		},
	}
	reader := writer
	if cluster.Options.Replicas > 0 {
		reader.addrs = cluster.Addrs()[len(primaries):]
		reader.greeting.add([]byte(harness.OK), "READONLY")
	}
	return contender{name: direct, target: reader, writer: writer}
}

func writeFile(t testing.TB, name, text string) string {
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o700))
	return path
}

func (c contender) store(t testing.TB, w workload) error {
	client, err := c.writer.dial(t.Context())
	if err != nil {
		return err
	}
	defer client.close()
	for _, b := range w.fill(c.writer) {
		if err := client.send(b); err != nil {
			return err
		}
	}
	return nil
}

// warmUp also makes sure that a scenario of replica reads measures those.
func (c contender) warmUp(t testing.TB, l load) {
	hits := func() (sum int64) {
		for _, replica := range c.replicas {
			sum += harness.InfoInt(t, replica, "keyspace_hits")
		}
		return sum
	}
	harness.Until(t, c.name+" reads from replicas", func() bool {
		before := hits()
		commands := c.run(t, l, *duration/4).commands
		return len(c.replicas) == 0 || hits()-before >= int64(commands)
	})
}

func (c contender) run(t testing.TB, l load, d time.Duration) run {
	cpuBefore := groupCPU(t, c.pid)
	r, err := l.run(t.Context(), d)
	if err != nil {
		t.Fatalf("%s: %v", c.name, err)
	}
	r.cpu = groupCPU(t, c.pid) - cpuBefore
	return r
}
