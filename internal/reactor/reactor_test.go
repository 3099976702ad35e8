package reactor

import (
	"bytes"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// echo sends back what it gets, stops reading while its peer does, and finishes when its peer has.
type echo struct{ socket *Socket }

func (e echo) Received(data []byte) {
	e.socket.Out.Append(data)
	e.socket.FlushSoon()
}
func (e echo) Sent()        { e.socket.Pause(e.socket.Blocked()) }
func (e echo) Ended()       { e.socket.Finish() }
func (e echo) Failed(error) {}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type halfCloser interface {
	net.Conn
	CloseWrite() error
}

// connect gives a connection to an echo on a new loop.
func connect(t *testing.T, p poller, secure bool) halfCloser {
	loop, err := newLoop(p)
	check(t, err)
	ended := make(chan error)
	go func() { ended <- loop.Run() }()
	t.Cleanup(func() {
		loop.Post(loop.Stop)
		check(t, <-ended)
		if loop.Post(func() {}) {
			t.Error("a loop that has ended took a function")
		}
	})

	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	check(t, err)
	defer listener.Close()
	dialled, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	check(t, err)
	t.Cleanup(func() { _ = dialled.Close() })
	check(t, dialled.SetDeadline(time.Now().Add(harness.Patience)))
	accepted, err := listener.AcceptTCP()
	check(t, err)

	near, far := halfCloser(dialled), Wrap(accepted)
	if secure {
		config := harness.NewCertificates(t).Client.Clone()
		config.ServerName = "localhost"
		client, server := tls.Client(near, config), tls.Server(far, config)
		go func() { _ = client.Handshake() }() // a failure fails the server's too
		check(t, server.Handshake())
		near, far = client, server
	}
	socket, err := Detach(far)
	check(t, err)
	loop.Post(func() { socket.Start(loop, echo{socket}) })
	return near
}

func TestEveryByteComesBackWithEitherPoller(t *testing.T) {
	pollers := map[string]func() (poller, error){
		"native":   newPoller,
		"portable": func() (poller, error) { return &portablePoller{}, nil },
	}
	for name, makePoller := range pollers {
		for transport, secure := range map[string]bool{"tcp": false, "tls": true} {
			t.Run(name+"/"+transport, func(t *testing.T) {
				p, err := makePoller()
				check(t, err)
				conn := connect(t, p, secure)

				_, err = conn.Write([]byte("x"))
				check(t, err)
				_, err = io.ReadFull(conn, make([]byte, 1))
				check(t, err)

				want := make([]byte, 24<<20) // more than the kernel's buffers take
				_, _ = rand.NewChaCha8([32]byte{}).Read(want)
				go func() {
					_, _ = conn.Write(want) // a failure shows as missing bytes
					_ = conn.CloseWrite()
				}()
				got, err := io.ReadAll(conn)
				if err != nil || !bytes.Equal(got, want) {
					t.Errorf("got %d bytes and %v; want the %d that were sent", len(got), err, len(want))
				}
			})
		}
	}
}
