package harness

import (
	"bytes"
	"net"
	"testing"

	"github.com/tidwall/redcon"
)

// StartScripted starts a server for what no real one can be made to do, and returns
// its address. answer gets each command's words, joined by spaces.
func StartScripted(t testing.TB, answer func(conn redcon.Conn, command string)) string {
	t.Helper()
	listener, err := net.Listen("tcp", FreeAddr(t))
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		_ = redcon.Serve(listener, func(conn redcon.Conn, command redcon.Command) {
			answer(conn, string(bytes.Join(command.Args, []byte(" "))))
		}, nil, nil)
	}()
	return listener.Addr().String()
}
