package harness

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/bitspan/bitspan/internal/localcluster"
)

// Proxy is a `bitspan proxy` process. A crash or a race report fails its test.
type Proxy struct {
	// Addr is where clients connect, and Admin where the HTTP endpoints are.
	Addr, Admin string

	process *localcluster.Process
	ports   [2]localcluster.Port
	log     lockedBuffer
	// mayExit is set once the test has ended the process or asked for its end.
	mayExit bool
}

// ProxyOptions are for the tests that StartProxy does not fit.
type ProxyOptions struct {
	// Seeds is the value of --cluster.
	Seeds string
	Flags []string
	// Env holds NAME=value pairs. The test's own BITSPAN_* variables are left out.
	Env []string
	// Binary defaults to Binary(t), and Dir to the test's working folder.
	Binary, Dir string
	// Unready skips the wait for readiness.
	Unready bool
}

// ProxyOptions lead to the cluster, with its first node as the only seed.
func (c *Cluster) ProxyOptions(flags ...string) ProxyOptions {
	options := ProxyOptions{Seeds: c.Nodes[0].Addr()}
	if c.Options.Password != "" {
		options.Env = []string{"BITSPAN_CLUSTER_PASSWORD=" + c.Options.Password}
	}
	if c.Options.TLS != nil {
		options.Flags = []string{"--cluster-tls", "--cluster-ca-file", c.Options.TLS.CAFile}
	}
	options.Flags = append(options.Flags, flags...)
	return options
}

// StartProxy starts a proxy for the cluster, and waits until it is ready.
func StartProxy(t testing.TB, c *Cluster, flags ...string) *Proxy {
	t.Helper()
	return StartProxyWith(t, c.ProxyOptions(flags...))
}

// StartPlainProxy is StartProxy without the race detector, for tests that
// measure memory or time.
func StartPlainProxy(t testing.TB, c *Cluster, flags ...string) *Proxy {
	t.Helper()
	options := c.ProxyOptions(flags...)
	options.Binary = PlainBinary(t)
	return StartProxyWith(t, options)
}

// StartProxyWith starts a proxy as the options say.
func StartProxyWith(t testing.TB, options ProxyOptions) *Proxy {
	t.Helper()
	p := spawnProxy(t, options)
	t.Cleanup(func() {
		if err := p.stop(); err != nil {
			t.Error(err)
		} else if t.Failed() {
			t.Logf("the end of the proxy's log:\n%s", tail(p.Log()))
		}
	})
	if !options.Unready {
		p.AwaitReady(t)
	}
	return p
}

func spawnProxy(t testing.TB, options ProxyOptions) *Proxy {
	t.Helper()
	if options.Binary == "" {
		options.Binary = Binary(t)
	}
	p := new(Proxy)
	var err error
	for i := range p.ports {
		p.ports[i], err = localcluster.ReservePort()
		must(t, err)
	}
	p.Addr, p.Admin = p.ports[0].Addr(), p.ports[1].Addr()
	args := []string{"proxy", "--listen", p.Addr, "--admin", p.Admin}
	if options.Seeds != "" {
		args = append(args, "--cluster", options.Seeds)
	}
	cmd := exec.Command(options.Binary, append(args, options.Flags...)...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "BITSPAN_") })
	cmd.Env = append(append(cmd.Env, "GORACE=atexit_sleep_ms=0"), options.Env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = options.Dir, &p.log, &p.log
	p.process, err = localcluster.Spawn(cmd)
	must(t, err)
	return p
}

// FreeAddr returns a loopback address that nothing else is given until the test ends.
func FreeAddr(t testing.TB) string {
	t.Helper()
	port, err := localcluster.ReservePort()
	must(t, err)
	t.Cleanup(port.Release)
	return port.Addr()
}

func (p *Proxy) stop() error {
	err := p.fault()
	p.process.Kill()
	for _, port := range p.ports {
		port.Release()
	}
	return err
}

// fault reports a crash or a race.
func (p *Proxy) fault() error {
	log := p.Log()
	for _, sign := range []string{"WARNING: DATA RACE", "panic: ", "fatal error: "} {
		if at := strings.Index(log, sign); at >= 0 {
			return fmt.Errorf("the proxy reports:\n%.8000s", log[at:])
		}
	}
	if p.process.Exited() && !p.mayExit {
		return errors.Join(fmt.Errorf("the proxy ended by itself:\n%s", tail(log)), p.process.Wait())
	}
	return nil
}

func tail(log string) string { return log[max(0, len(log)-4000):] }

// AwaitReady waits until /readyz answers 200.
func (p *Proxy) AwaitReady(t testing.TB) {
	t.Helper()
	Until(t, "the proxy is ready", func() bool {
		must(t, p.fault())
		return p.Ready()
	})
}

// Ready reports whether /readyz answers 200.
func (p *Proxy) Ready() bool {
	status, _ := p.Get("/readyz")
	return status == http.StatusOK
}

var adminClient = &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}

// Get fetches a path from the admin address. With status 0, body is the error.
func (p *Proxy) Get(path string) (status int, body string) {
	response, err := adminClient.Get("http://" + p.Admin + path)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(text)
}

// Metric sums the samples of a metric whose labels contain all the given texts,
// such as `command="get"`. Without any such sample it gives 0.
func (p *Proxy) Metric(t testing.TB, name string, labels ...string) float64 {
	t.Helper()
	status, body := p.Get("/metrics")
	if status != http.StatusOK {
		t.Fatalf("/metrics gives %d: %s", status, body)
	}
	var sum float64
	for line := range strings.Lines(body) {
		if !strings.HasPrefix(line, name+" ") && !strings.HasPrefix(line, name+"{") ||
			slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) }) {
			continue
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		must(t, err)
		sum += value
	}
	return sum
}

// Dial connects a RESP2 client.
func (p *Proxy) Dial(t testing.TB) *Client {
	t.Helper()
	return Dial(t, p.Addr)
}

// Log is all that the proxy has printed.
func (p *Proxy) Log() string { return p.log.String() }

// PID is the proxy's process ID.
func (p *Proxy) PID() int { return p.process.PID() }

// Signal sends a signal. After SIGTERM, SIGINT or SIGKILL the proxy may end.
func (p *Proxy) Signal(signal syscall.Signal) {
	p.mayExit = p.mayExit || signal == syscall.SIGTERM || signal == syscall.SIGINT || signal == syscall.SIGKILL
	p.process.Signal(signal)
	if signal == syscall.SIGSTOP {
		_ = poll(Patience, p.stopped) // its threads run on until one of them has taken the signal
	}
}

func (p *Proxy) stopped() error {
	threads, _ := procfs.AllThreads(p.PID()) // it has none once it has ended
	for _, thread := range threads {
		if stat, err := thread.Stat(); err == nil && stat.State != "T" {
			return errors.New("the proxy still runs")
		}
	}
	return nil
}

// Kill sends SIGKILL and waits for the end.
func (p *Proxy) Kill() {
	p.mayExit = true
	p.process.Kill()
}

// Wait waits for the proxy to end, and returns nil for exit status 0.
func (p *Proxy) Wait(t testing.TB) error {
	t.Helper()
	p.mayExit = true
	select {
	case <-p.process.Done():
	case <-time.After(Patience):
		t.Fatal("the proxy does not end")
	}
	return p.process.Wait()
}

// RSS is the proxy's resident memory now, in bytes.
func (p *Proxy) RSS(t testing.TB) int64 {
	t.Helper()
	return int64(p.status(t).VmRSS)
}

// PeakRSS is the most resident memory that the proxy has ever had, in bytes.
func (p *Proxy) PeakRSS(t testing.TB) int64 {
	t.Helper()
	return int64(p.status(t).VmHWM)
}

// CPU is the processor time that the proxy has used, in steps of 10 ms.
func (p *Proxy) CPU(t testing.TB) time.Duration {
	t.Helper()
	stat, err := p.proc(t).Stat()
	must(t, err)
	return time.Duration(stat.CPUTime() * float64(time.Second))
}

func (p *Proxy) status(t testing.TB) procfs.ProcStatus {
	t.Helper()
	status, err := p.proc(t).NewStatus()
	must(t, err)
	return status
}

func (p *Proxy) proc(t testing.TB) procfs.Proc {
	t.Helper()
	proc, err := procfs.NewProc(p.PID())
	must(t, err)
	return proc
}

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}
