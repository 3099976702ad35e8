package reactor

import (
	"cmp"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// activeMillis is how long a loop waits in the kernel before it counts as idle.
const activeMillis = 5

// epoll waits without telling Go's scheduler while its loop is active, and in Go's own poller once it is idle. A
// blocking system call would make the runtime's monitor thread wake thousands of times a second.
type epoll struct {
	fd    int
	ready [maxEvents]unix.EpollEvent
}

func newPoller() (poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	return &epoll{fd: fd}, unix.SetNonblock(fd, true) // which is what lets Go's poller wait for it
}

func (p *epoll) watch(fd int, was, now interest) error {
	entry, op := unix.EpollEvent{Fd: int32(fd)}, unix.EPOLL_CTL_MOD
	if now&readable != 0 {
		entry.Events |= unix.EPOLLIN
	}
	if now&writable != 0 {
		entry.Events |= unix.EPOLLOUT
	}
	if was == 0 {
		op = unix.EPOLL_CTL_ADD
	} else if now == 0 {
		op = unix.EPOLL_CTL_DEL // or a hang-up would be reported on every turn
	}
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(p.fd, op, fd, &entry))
}

func (p *epoll) wait(events []event, timeoutMillis int) ([]event, error) {
	n, err := p.take(timeoutMillis)
	for _, entry := range p.ready[:n] {
		ready := readable | writable
		switch entry.Events {
		case unix.EPOLLIN:
			ready = readable
		case unix.EPOLLOUT:
			ready = writable
		}
		events = append(events, event{int(entry.Fd), ready})
	}
	return events, err
}

func (p *epoll) take(timeoutMillis int) (int, error) {
	if timeoutMillis >= 0 {
		return p.call(timeoutMillis)
	}
	if n, err := p.call(activeMillis); n > 0 || err != nil {
		return n, err
	}
	return p.park()
}

func (p *epoll) call(timeoutMillis int) (int, error) {
	return result(unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.fd), uintptr(unsafe.Pointer(&p.ready[0])), maxEvents, uintptr(timeoutMillis), 0, 0))
}

// park lends Go's poller a copy of the descriptor for one wait only, or every later event would wake that poller too.
func (p *epoll) park() (n int, failure error) {
	fd, err := unix.FcntlInt(uintptr(p.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil { // no descriptor is free
		return p.call(activeMillis)
	}
	file := os.NewFile(uintptr(fd), "epoll")
	defer file.Close()
	raw, err := file.SyscallConn()
	if err == nil {
		err = raw.Read(func(uintptr) bool {
			n, failure = p.call(0)
			return n > 0 || failure != nil
		})
	}
	return n, cmp.Or(err, failure)
}

func (p *epoll) close() { _ = unix.Close(p.fd) }

// receive and send never block, so they need not tell Go's scheduler. The socket calls also skip the file layer that
// read and write go through.

func receive(fd int, p []byte) (int, error) {
	return result(unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), 0, 0, 0))
}

func send(fd int, pieces [][]byte) (int, error) {
	if len(pieces) == 1 {
		p := pieces[0]
		return result(unix.RawSyscall6(unix.SYS_SENDTO, uintptr(fd), uintptr(unsafe.Pointer(&p[0])), uintptr(len(p)), unix.MSG_NOSIGNAL, 0, 0))
	}
	var vector [maxPieces]unix.Iovec
	for i, p := range pieces {
		vector[i].Base = unsafe.SliceData(p)
		vector[i].SetLen(len(p))
	}
	message := unix.Msghdr{Iov: &vector[0]}
	message.SetIovlen(len(pieces))
	return result(unix.RawSyscall(unix.SYS_SENDMSG, uintptr(fd), uintptr(unsafe.Pointer(&message)), unix.MSG_NOSIGNAL))
}

// nap is too short for Go's timers, which round up to a millisecond. A signal may end it early.
func nap(d time.Duration) {
	length := unix.NsecToTimespec(int64(d))
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&length)), 0, 0)
}

func result(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
