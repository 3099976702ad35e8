package reactor

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/bitspan/bitspan/internal/buffer"
)

const (
	maxRecord = 16 << 10
	// encryptAhead bounds the bytes that are encrypted before the kernel has taken them.
	encryptAhead = 128 << 10
)

// transport lies beneath TLS. It is the TCP connection while a goroutine shakes hands, and after Detach a pair of
// buffers that the loop fills and empties.
type transport struct {
	net.Conn
	tcp *net.TCPConn // nil after Detach
	in  []byte
	out buffer.Queue
}

// Wrap prepares a connection for Detach. TLS may be layered on the result.
func Wrap(tcp *net.TCPConn) net.Conn { return &transport{Conn: tcp, tcp: tcp} }

func (t *transport) Read(p []byte) (int, error) {
	if t.tcp != nil {
		return t.tcp.Read(p)
	}
	if len(t.in) == 0 {
		// crypto/tls keeps a partial record over a timeout, and goes on with it at the next Read.
		return 0, os.ErrDeadlineExceeded
	}
	n := copy(p, t.in)
	t.in = t.in[n:]
	return n, nil
}

func (t *transport) Write(p []byte) (int, error) {
	if t.tcp != nil {
		return t.tcp.Write(p)
	}
	t.out.Append(p)
	return len(p), nil
}

// Detach takes a connection from Wrap, or a TLS connection on one whose handshake is over, away from Go's own poller.
// The connection must not be used again, whatever the result.
func Detach(conn net.Conn) (*Socket, error) {
	socket := &Socket{}
	session, encrypted := conn.(*tls.Conn)
	if encrypted {
		conn = session.NetConn()
	}
	t := conn.(*transport)
	if encrypted {
		socket.secure = &secure{Conn: session, transport: t}
	}
	tcp := t.tcp
	t.tcp = nil
	defer tcp.Close()

	raw, err := tcp.SyscallConn()
	if err != nil {
		return nil, err
	}
	var copying error
	err = raw.Control(func(fd uintptr) { socket.fd, copying = unix.FcntlInt(fd, unix.F_DUPFD_CLOEXEC, 0) })
	if err = errors.Join(err, copying); err != nil {
		return nil, err
	}
	return socket, nil
}

type secure struct {
	*tls.Conn
	transport *transport
}

// decrypt hands on every whole record, since the poller would not report what TLS has buffered.
func (s *Socket) decrypt(records []byte) {
	if s.loop.plaintext == nil {
		s.loop.plaintext = make([]byte, ReadSize+2*maxRecord)
	}
	s.secure.transport.in = records
	var err error
	for err == nil && !s.closed {
		size := 0
		for err == nil && size < len(s.loop.plaintext) {
			var n int
			n, err = s.secure.Read(s.loop.plaintext[size:])
			size += n
		}
		if size > 0 {
			s.handler.Received(s.loop.plaintext[:size])
		}
	}
	s.secure.transport.in = nil
	switch {
	case s.closed:
	case errors.Is(err, io.EOF):
		s.end()
	case !errors.Is(err, os.ErrDeadlineExceeded):
		s.fail(err)
	case s.secure.transport.out.Len() > 0: // TLS has something of its own to say, such as a new key
		s.Flush()
	}
}

// encrypt moves bytes from Out to the queue that is written, which it returns.
func (s *Socket) encrypt() (*buffer.Queue, error) {
	wire := &s.secure.transport.out
	if s.Out.Len() <= maxRecord {
		s.Out.Bytes() // makes it one piece, and so one record
	}
	for s.Out.Len() > 0 && wire.Len() < encryptAhead {
		front := s.Out.Front()
		n, err := s.secure.Write(front[:min(len(front), encryptAhead)])
		if err != nil {
			return nil, err
		}
		s.Out.Discard(n)
		s.Taken += int64(n)
	}
	if s.finishing && s.Out.Len() == 0 {
		return wire, s.secure.CloseWrite() // it sends its alert only once
	}
	return wire, nil
}
