package main

import (
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"runtime"
	"syscall"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/dustin/go-humanize"

	"github.com/bitspan/bitspan/proxy"
)

const (
	defaultMemory = 1 << 30
	leastMemory   = 64 << 20
	// cgroupShare leaves room for the kernel's socket buffers, which count against the same limit.
	cgroupShare = 0.8
	// maxDefaultLoops is where more loops cost more in links and smaller batches than they usually gain.
	maxDefaultLoops = 8
)

// serveFlags are those that every command with a proxy in it has.
type serveFlags struct {
	Listen     string   `default:"127.0.0.1:6379" help:"Where clients connect."`
	Policy     string   `placeholder:"FILE" xor:"snapshot,control" help:"A RoutingPolicy, which is reloaded when it changes."`
	Memory     byteSize `placeholder:"1GiB" help:"The most memory that the process uses. The default is 80% of the cgroup's limit, or 1GiB without one."`
	MaxClients int      `default:"10000" help:"The most clients at a time."`
	Threads    int      `placeholder:"N" help:"The number of event loops. The default is one for each core, up to 8."`
}

type byteSize int64

func (b *byteSize) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	if err != nil || n > math.MaxInt64 {
		return fmt.Errorf("%q is not a size, such as 512MiB or 2GB", text)
	}
	*b = byteSize(n)
	return nil
}

// config opens the listener, and leaves the way to the cluster for the caller to fill in.
func (f serveFlags) config(logger *slog.Logger) (config proxy.Config, err error) {
	if f.MaxClients < 1 || f.Threads < 0 {
		return config, errors.New("--max-clients and --threads must be 1 or more")
	}
	if f.Memory != 0 && f.Memory < leastMemory {
		return config, errors.New("--memory must be 64MiB or more")
	}
	config = proxy.Config{
		PolicyFile: f.Policy, Memory: int64(f.Memory), MaxClients: f.MaxClients, Loops: f.Threads, Version: version, Logger: logger,
	}
	if config.Memory == 0 {
		config.Memory = defaultMemory
		if limit, err := memlimit.FromCgroup(); err == nil {
			config.Memory = int64(float64(limit) * cgroupShare)
		}
	}
	cores := runtime.GOMAXPROCS(0)
	if config.Loops == 0 {
		config.Loops = min(cores, maxDefaultLoops)
	}
	// An active loop keeps its place in Go's scheduler even while it waits for sockets, so handlers need places of their own.
	runtime.GOMAXPROCS(cores + config.Loops)
	config.Listener, err = listen(f.Listen, "--listen")
	return config, err
}

func listen(addr, flag string) (net.Listener, error) {
	listener, err := net.Listen("tcp", addr)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%w; stop what uses that address, or give another with %s HOST:PORT", err, flag)
	} else if err != nil {
		return nil, fmt.Errorf("%w; %s takes HOST:PORT, with an address of this machine and a port that its user may open", err, flag)
	}
	return listener, nil
}
