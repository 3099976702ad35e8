//go:build !linux

package reactor

import (
	"time"

	"golang.org/x/sys/unix"
)

func newPoller() (poller, error) { return &portablePoller{}, nil }

func receive(fd int, p []byte) (int, error) { return unix.Read(fd, p) }

func send(fd int, pieces [][]byte) (int, error) { return unix.Writev(fd, pieces) }

func nap(d time.Duration) { time.Sleep(d) }
