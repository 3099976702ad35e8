package localcluster

import (
	"fmt"
	"os/exec"
	"syscall"
)

// Process is a child that cannot outlive this program, however that ends.
type Process struct {
	cmd  *exec.Cmd
	done chan struct{}
	err  error
}

// guardScript leads the child's process group, and kills the group when its
// input closes, as the kernel sees to when this program dies. An orphaned group
// with a stopped member is sent SIGHUP, which the guard has to survive.
const guardScript = `trap '' HUP; read -r _; kill -KILL 0`

// Spawn starts cmd in a process group of its own, so Ctrl-C does not reach it.
func Spawn(cmd *exec.Cmd) (*Process, error) {
	guard := exec.Command("/bin/sh", "-c", guardScript)
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := guard.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := guard.Start(); err != nil {
		return nil, fmt.Errorf("start a guard for %s: %w", cmd.Path, err)
	}
	endGroup := func() {
		_ = lifeline.Close()
		_ = guard.Wait() // it ends by its own SIGKILL
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: guard.Process.Pid}
	if err := cmd.Start(); err != nil {
		endGroup()
		return nil, err
	}
	p := &Process{cmd: cmd, done: make(chan struct{})}
	go func() {
		p.err = cmd.Wait()
		endGroup()
		close(p.done)
	}()
	return p, nil
}

// PID is the child's process ID.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Signal signals the child. It does nothing once the child has ended.
func (p *Process) Signal(signal syscall.Signal) { _ = p.cmd.Process.Signal(signal) }

// Done is closed when the child has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// Exited reports whether the child has ended.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait waits for the child to end. It returns nil for exit status 0.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// Kill sends SIGKILL and waits for the end.
func (p *Process) Kill() {
	p.Signal(syscall.SIGKILL)
	<-p.done
}
