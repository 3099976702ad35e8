package reactor

import (
	"slices"

	"golang.org/x/sys/unix"
)

// portablePoller uses poll, which every Unix has. A turn costs time for each open socket, ready or not.
type portablePoller struct{ fds []unix.PollFd }

func (p *portablePoller) watch(fd int, _, now interest) error {
	p.fds = slices.DeleteFunc(p.fds, func(entry unix.PollFd) bool { return int(entry.Fd) == fd })
	entry := unix.PollFd{Fd: int32(fd)}
	if now&readable != 0 {
		entry.Events |= unix.POLLIN
	}
	if now&writable != 0 {
		entry.Events |= unix.POLLOUT
	}
	if now != 0 {
		p.fds = append(p.fds, entry)
	}
	return nil
}

func (p *portablePoller) wait(events []event, timeoutMillis int) ([]event, error) {
	if _, err := unix.Poll(p.fds, timeoutMillis); err != nil {
		return events, err
	}
	for _, entry := range p.fds {
		switch entry.Revents {
		case 0:
		case unix.POLLIN:
			events = append(events, event{int(entry.Fd), readable})
		case unix.POLLOUT:
			events = append(events, event{int(entry.Fd), writable})
		default:
			events = append(events, event{int(entry.Fd), readable | writable})
		}
	}
	return events, nil
}

func (*portablePoller) close() {}
