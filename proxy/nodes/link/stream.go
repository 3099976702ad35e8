package link

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/bitspan/bitspan/internal/resp"
)

// Stream is a link for large values, which a goroutine reads and writes by itself. One goroutine may send while another reads; Close may be called by any.
//
// A read or a write fails when the node has made no progress for the cluster's timeout.
type Stream struct {
	*resp.Reader
	out    *bufio.Writer
	stream deadlines
	tcp    *net.TCPConn

	dialer *Dialer
	addr   string
	login  Login
	opened time.Time
	// batching says that the kernel wakes a reader only for wakeBatch bytes.
	batching bool
	// unbind, if not nil, stops the borrower's context from closing the link.
	unbind func() bool
	// lent is the node's count of borrowed streams, while this one is among them.
	lent atomic.Pointer[semaphore.Weighted]
	// idleSince is zero while the link is in use. The pool's lock guards it.
	idleSince time.Time
}

// Open makes a link that the caller keeps, and ends with Close. ctx bounds only the dial and the login.
func (d *Dialer) Open(ctx context.Context, addr string, login Login) (*Stream, error) {
	conn := &Stream{dialer: d, addr: addr, login: login, opened: time.Now()}
	secured, err := d.connect(ctx, addr, login, func(tcp *net.TCPConn) net.Conn {
		conn.tcp = tcp
		return tcp
	})
	if _, refused := errors.AsType[*LoginError](err); refused {
		return nil, err
	} else if err != nil {
		return nil, NotSent(addr, err)
	}
	conn.stream = deadlines{conn: secured, timeout: d.config.Timeout}
	conn.Reader, conn.out = resp.NewReader(&conn.stream), bufio.NewWriter(&conn.stream)
	d.streams.add(conn)
	return conn, nil
}

// Addr is the node's address.
func (c *Stream) Addr() string { return c.addr }

// Send buffers a command. A large argument is written without being copied. Flush reports any error.
func (c *Stream) Send(args resp.Args) {
	_, _ = c.out.Write(resp.AppendHeader(c.out.AvailableBuffer(), resp.Array, len(args)))
	for _, arg := range args {
		_, _ = c.out.Write(resp.AppendHeader(c.out.AvailableBuffer(), resp.Bulk, len(arg)))
		_, _ = c.out.Write(arg)
		_, _ = c.out.WriteString("\r\n")
	}
}

// Flush writes what Send has buffered.
func (c *Stream) Flush() error { return c.out.Flush() }

// Do sends the commands in one batch and reads a reply for each. If it fails, the link is closed, and the error is an
// [Error] that counts the commands as sent.
func (c *Stream) Do(commands ...resp.Args) ([]resp.Value, error) {
	for _, args := range commands {
		c.Send(args)
	}
	if err := c.Flush(); err != nil {
		return nil, c.Fail(err)
	}
	replies := make([]resp.Value, len(commands))
	for i := range replies {
		var err error
		if replies[i], err = c.Value(nil); err != nil {
			return nil, c.Fail(err)
		}
	}
	return replies, nil
}

// wakeBatch is how much of a large value the kernel collects before it wakes the reader. Waking for each packet makes a
// transfer a fifth slower.
const wakeBatch = 1 << 20

// ReadPart fills part from a value that has following more bytes after it. The link is fit for other reads once the last
// part has been read.
func (c *Stream) ReadPart(part []byte, following int) error {
	const alreadyRead = 256 << 10 // at most, by TLS and the reader's buffer
	if batching := following >= wakeBatch+alreadyRead; batching != c.batching {
		least := 1
		c.batching = batching
		if batching {
			least = wakeBatch
		}
		if err := c.control(func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, least) }); err != nil {
			return err
		}
	}
	_, err := io.ReadFull(c, part)
	return err
}

// Fail closes a link on which a read or a write has failed, and gives the [Error] for it.
func (c *Stream) Fail(err error) error {
	c.Close()
	return Unanswered(c.addr, err)
}

// Close ends the link. It may be called more than once.
func (c *Stream) Close() {
	c.dialer.streams.remove(c)
	c.giveBack()
	_ = c.tcp.Close()
}

// quiet reports whether an idle link is still open, with nothing to read. It keeps a write from being sent to a node
// that has restarted, which would leave its outcome unknown.
func (c *Stream) quiet() bool {
	return errors.Is(c.control(func(fd int) error {
		_, _, err := unix.Recvfrom(fd, make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
		return err
	}), unix.EAGAIN)
}

func (c *Stream) control(call func(fd int) error) (failure error) {
	raw, err := c.tcp.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { failure = call(int(fd)) })
	}
	return errors.Join(err, failure)
}

// deadlines renews the deadline at each sign of progress, so that a large value may take as long as it needs.
type deadlines struct {
	conn    net.Conn
	timeout time.Duration
	// endless lets reads wait for ever, as those of a Push must.
	endless bool
}

func (s *deadlines) Read(p []byte) (int, error) {
	var deadline time.Time
	if !s.endless {
		deadline = time.Now().Add(s.timeout)
	}
	if err := s.conn.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	return s.conn.Read(p)
}

func (s *deadlines) Write(p []byte) (written int, err error) {
	const piece = 4 << 20
	for written < len(p) && err == nil {
		if err = s.conn.SetWriteDeadline(time.Now().Add(s.timeout)); err == nil {
			var n int
			n, err = s.conn.Write(p[written:min(written+piece, len(p))])
			written += n
		}
	}
	return written, err
}
