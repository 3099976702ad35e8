package nodes

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/bitspan/bitspan/internal/resp"
)

// Conn is a private link to one node. One goroutine may send while another reads; Close may be called by any.
//
// A read or a write fails when the node has made no progress for the cluster's timeout.
type Conn struct {
	*resp.Reader
	out    *bufio.Writer
	stream stream
	tcp    *net.TCPConn

	cluster *Cluster
	addr    string
	login   Login
	opened  time.Time
	// refused is the node's refusal of login, if the link acts on its behalf.
	refused *LoginError
	// batching says that the kernel wakes a reader only for wakeBatch bytes.
	batching bool
	// unbind, if not nil, stops the borrower's context from closing the link.
	unbind func() bool
	// idleSince is zero while the link is in use. The pool's lock guards it.
	idleSince time.Time
}

// Open makes a link that the caller keeps, and ends with Close. ctx bounds only the dial and the login.
func (c *Cluster) Open(ctx context.Context, addr string, login Login) (*Conn, error) {
	conn := &Conn{cluster: c, addr: addr, login: login, opened: time.Now()}
	secured, err := c.Connect(ctx, addr, login, func(tcp *net.TCPConn) net.Conn {
		conn.tcp = tcp
		return tcp
	})
	if _, refused := errors.AsType[*LoginError](err); refused {
		return nil, err
	} else if err != nil {
		return nil, &LinkError{Addr: addr, Err: err}
	}
	conn.stream = stream{conn: secured, timeout: c.config.Timeout}
	conn.Reader, conn.out = resp.NewReader(&conn.stream), bufio.NewWriter(&conn.stream)
	c.pool.add(conn)
	return conn, nil
}

// Addr is the node's address.
func (c *Conn) Addr() string { return c.addr }

// Send buffers a command. A large argument is written without being copied. Flush reports any error.
func (c *Conn) Send(args [][]byte) {
	_, _ = c.out.Write(resp.AppendHeader(c.out.AvailableBuffer(), resp.Array, len(args)))
	for _, arg := range args {
		_, _ = c.out.Write(resp.AppendHeader(c.out.AvailableBuffer(), resp.Bulk, len(arg)))
		_, _ = c.out.Write(arg)
		_, _ = c.out.WriteString("\r\n")
	}
}

// Flush writes what Send has buffered.
func (c *Conn) Flush() error { return c.out.Flush() }

// Do sends the commands in one batch and reads a reply for each. If it fails, the link is closed, and the error is a
// [LinkError] that counts the commands as sent.
func (c *Conn) Do(commands ...[][]byte) ([]resp.Value, error) {
	switch refusal, err := c.permit(commands); {
	case err != nil:
		return nil, err
	case refusal != nil:
		return slices.Repeat([]resp.Value{refusal}, len(commands)), nil
	}
	return c.exchange(commands)
}

func (c *Conn) exchange(commands [][][]byte) ([]resp.Value, error) {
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
func (c *Conn) ReadPart(part []byte, following int) error {
	const alreadyRead = 256 << 10 // at most, by TLS and the reader's buffer
	if batching := following >= wakeBatch+alreadyRead; batching != c.batching {
		least := 1
		if c.batching = batching; batching {
			least = wakeBatch
		}
		if err := c.control(func(fd int) error { return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVLOWAT, least) }); err != nil {
			return err
		}
	}
	_, err := io.ReadFull(c, part)
	return err
}

// Fail closes a link on which a read or a write has failed, and gives the [LinkError] for it.
func (c *Conn) Fail(err error) error {
	c.Close()
	return &LinkError{Addr: c.addr, Sent: true, Err: err}
}

// Patient says whether reads wait for ever, as those of a blocking command or a subscription must. It belongs to the
// reading goroutine, and ends at Release.
func (c *Conn) Patient(forever bool) { c.stream.patient = forever }

// Close ends the link. It may be called more than once.
func (c *Conn) Close() {
	c.cluster.pool.remove(c)
	_ = c.tcp.Close()
}

// quiet reports whether an idle link is still open, with nothing to read. It keeps a write from being sent to a node
// that has restarted, which would leave its outcome unknown.
func (c *Conn) quiet() bool {
	return errors.Is(c.control(func(fd int) error {
		_, _, err := unix.Recvfrom(fd, make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
		return err
	}), unix.EAGAIN)
}

func (c *Conn) control(call func(fd int) error) (failure error) {
	raw, err := c.tcp.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { failure = call(int(fd)) })
	}
	return errors.Join(err, failure)
}

// stream renews the deadline at each sign of progress, so that a large value may take as long as it needs.
type stream struct {
	conn    net.Conn
	timeout time.Duration
	patient bool
}

func (s *stream) Read(p []byte) (int, error) {
	var deadline time.Time
	if !s.patient {
		deadline = time.Now().Add(s.timeout)
	}
	if err := s.conn.SetReadDeadline(deadline); err != nil {
		return 0, err
	}
	return s.conn.Read(p)
}

func (s *stream) Write(p []byte) (written int, err error) {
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
