package commands

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/bitspan/bitspan/e2e/harness"
)

// machine divides the CPUs. The proxy has the first, or the first two.
type machine struct{ all, load []string }

// claimMachine moves this process, and so the servers that it starts, off the
// proxy's CPUs. With only two CPUs, the second has to serve both.
func claimMachine(t testing.TB) machine {
	self, err := procfs.Self()
	must(t, err)
	status, err := self.NewStatus()
	must(t, err)
	var m machine
	for _, cpu := range status.CpusAllowedList {
		m.all = append(m.all, strconv.FormatUint(cpu, 10))
	}
	if len(m.all) < 2 {
		t.Fatal("the benchmark needs two CPUs")
	}
	m.load = m.all[min(2, len(m.all)-1):]
	pin := func(cpus []string) {
		if output, err := exec.Command("taskset", "-a", "-p", "-c", strings.Join(cpus, ","), strconv.Itoa(os.Getpid())).CombinedOutput(); err != nil {
			t.Fatalf("taskset: %v: %s", err, output)
		}
		runtime.GOMAXPROCS(len(cpus))
	}
	procs := runtime.GOMAXPROCS(0)
	pin(m.load)
	t.Cleanup(func() {
		pin(m.all)
		runtime.GOMAXPROCS(procs)
	})
	return m
}

func (m machine) proxyCPUs(cores int) string { return strings.Join(m.all[:cores], ",") }

func (m machine) describe(t testing.TB) string {
	fs, err := procfs.NewDefaultFS()
	must(t, err)
	cpus, err := fs.CPUInfo()
	must(t, err)
	text := fmt.Sprintf("%s, %d CPUs; %s; %s. Each proxy is pinned to CPU %s, and the load and the servers to CPU %s.",
		cpus[0].ModelName, len(m.all), runtime.Version(), harness.Redis88, m.all[0], strings.Join(m.load, ","))
	if len(m.all) == 2 {
		text += " A proxy on two cores shares the second with them."
	}
	return text
}

// groupCPU is the user and system time of all processes in pid's group, so a
// peer may be a script or have workers.
func groupCPU(t testing.TB, pid int) (total time.Duration) {
	if pid == 0 {
		return 0
	}
	group, err := unix.Getpgid(pid)
	must(t, err)
	processes, err := procfs.AllProcs()
	must(t, err)
	for _, process := range processes {
		if its, err := unix.Getpgid(process.PID); err != nil || its != group {
			continue
		}
		// This is clock_getcpuclockid(3). /proc would round to 10 ms.
		var spent unix.Timespec
		must(t, unix.ClockGettime(int32(^process.PID<<3|2), &spent))
		total += time.Duration(spent.Nano())
	}
	return total
}
