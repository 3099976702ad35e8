package harness

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
)

// Command is a command's words. Each is a string, a []byte, a []string that
// stands for several words, or something that fmt.Sprint can spell.
type Command = []any

// Client is one connection that sends just what it is told to, and never
// retries. A push counts as a reply like any other.
//
// Methods fail the test when the connection breaks, so only the test's own
// goroutine may call them. Other goroutines use the Try methods; one may send
// while another receives.
type Client struct {
	net.Conn
	// Timeout bounds each read and write. It starts as Patience.
	Timeout time.Duration

	t      testing.TB
	reader *resp.Reader
}

// Dial connects, and sends nothing.
func Dial(t testing.TB, addr string) *Client {
	t.Helper()
	c, err := TryDial(t, addr)
	must(t, err)
	return c
}

// TryDial is Dial for any goroutine.
func TryDial(t testing.TB, addr string) (*Client, error) {
	conn, err := net.DialTimeout("tcp", addr, Patience)
	if err != nil {
		return nil, err
	}
	return NewClient(t, conn), nil
}

// DialProtocol connects with RESP2, or switches to RESP3 by HELLO.
func DialProtocol(t testing.TB, addr string, version int) *Client {
	t.Helper()
	c := Dial(t, addr)
	if version != 2 {
		c.Must("HELLO", version)
	}
	return c
}

// DialTLS connects with TLS.
func DialTLS(t testing.TB, addr string, config *tls.Config) *Client {
	t.Helper()
	conn, err := tls.DialWithDialer(&net.Dialer{Timeout: Patience}, "tcp", addr, config)
	must(t, err)
	return NewClient(t, conn)
}

// NewClient takes over a connection, and closes it when the test ends.
func NewClient(t testing.TB, conn net.Conn) *Client {
	t.Cleanup(func() { _ = conn.Close() })
	return &Client{Conn: conn, Timeout: Patience, t: t, reader: resp.NewReader(conn)}
}

// Encode gives commands as they go on the wire.
func Encode(commands ...Command) []byte {
	var wire []byte
	for _, command := range commands {
		words := make([][]byte, 0, len(command))
		for _, word := range command {
			switch word.(type) {
			case []byte, string, int, []string:
				words = append(words, resp.Command(word)...)
			default:
				words = append(words, fmt.Append(nil, word))
			}
		}
		wire = resp.AppendCommand(wire, words)
	}
	return wire
}

// TrySendRaw writes bytes as they are.
func (c *Client) TrySendRaw(wire []byte) error {
	if err := c.SetWriteDeadline(time.Now().Add(c.Timeout)); err != nil {
		return err
	}
	_, err := c.Write(wire)
	return err
}

// TrySend writes one command.
func (c *Client) TrySend(command ...any) error { return c.TrySendRaw(Encode(command)) }

// TryReceive reads one reply.
func (c *Client) TryReceive() (Reply, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.Timeout)); err != nil {
		return "", err
	}
	value, err := c.reader.Value(nil)
	return Reply(value), err
}

// TryDo sends a command and reads its reply. An error reply is no error.
func (c *Client) TryDo(command ...any) (Reply, error) {
	if err := c.TrySend(command...); err != nil {
		return "", err
	}
	return c.TryReceive()
}

// TryPipeline writes all commands, and then reads a reply for each.
func (c *Client) TryPipeline(commands ...Command) ([]Reply, error) {
	return c.TryExchange(Encode(commands...), len(commands))
}

// TryExchange is TryPipeline for so many commands that are encoded already.
func (c *Client) TryExchange(wire []byte, commands int) ([]Reply, error) {
	if err := c.TrySendRaw(wire); err != nil {
		return nil, err
	}
	replies := make([]Reply, 0, commands)
	for range commands {
		reply, err := c.TryReceive()
		if err != nil {
			return replies, fmt.Errorf("reply %d of %d: %w", len(replies)+1, commands, err)
		}
		replies = append(replies, reply)
	}
	return replies, nil
}

// SendRaw writes text as it is.
func (c *Client) SendRaw(wire string) {
	c.t.Helper()
	must(c.t, c.TrySendRaw([]byte(wire)))
}

// Send writes one command.
func (c *Client) Send(command ...any) {
	c.t.Helper()
	must(c.t, c.TrySend(command...))
}

// Receive reads one reply.
func (c *Client) Receive() Reply {
	c.t.Helper()
	reply, err := c.TryReceive()
	must(c.t, err)
	return reply
}

// Do sends a command and reads its reply, which may be an error.
func (c *Client) Do(command ...any) Reply {
	c.t.Helper()
	reply, err := c.TryDo(command...)
	if err != nil {
		c.t.Fatalf("%s: %v", show(command), err)
	}
	return reply
}

// Must is Do for a command that has to succeed.
func (c *Client) Must(command ...any) Reply {
	c.t.Helper()
	reply := c.Do(command...)
	if reply.IsError() {
		c.t.Fatalf("%s: %v", show(command), reply)
	}
	return reply
}

// Expect is Do for a command whose reply is known.
func (c *Client) Expect(want Reply, command ...any) {
	c.t.Helper()
	if got := c.Do(command...); got != want {
		c.t.Fatalf("%s: got %v, want %v", show(command), got, want)
	}
}

// Same runs a command here and on the oracle, and fails unless both reply alike.
func (c *Client) Same(oracle *Client, command ...any) Reply {
	c.t.Helper()
	want := oracle.Do(command...)
	c.Expect(want, command...)
	return want
}

// Pipeline writes all commands, and then reads a reply for each.
func (c *Client) Pipeline(commands ...Command) []Reply {
	c.t.Helper()
	replies, err := c.TryPipeline(commands...)
	must(c.t, err)
	return replies
}

// UntilClosed reads replies until the other side closes the connection.
func (c *Client) UntilClosed() []Reply {
	c.t.Helper()
	var replies []Reply
	for {
		reply, err := c.TryReceive()
		if IsClosed(err) {
			return replies
		}
		must(c.t, err)
		replies = append(replies, reply)
	}
}

// IsClosed reports whether err means that the other side closed the connection.
func IsClosed(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE)
}

func show(command Command) string {
	words := Reply(Encode(command)).Texts()
	return fmt.Sprintf("%.80q", words[:min(len(words), 20)])
}
