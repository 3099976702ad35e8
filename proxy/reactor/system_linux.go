package reactor

import (
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

type epoll struct {
	fd    int
	ready [maxEvents]unix.EpollEvent
}

func newPoller() (poller, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	return &epoll{fd: fd}, os.NewSyscallError("epoll_create1", err)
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
	n, err := unix.EpollWait(p.fd, p.ready[:], timeoutMillis)
	for _, entry := range p.ready[:max(n, 0)] {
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

func result(n, _ uintptr, errno unix.Errno) (int, error) {
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
