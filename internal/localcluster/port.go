package localcluster

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

const (
	loopback = "127.0.0.1"
	// The range lies below the ports that kernels give to outgoing connections.
	firstPort, portCount = 20000, 10000
)

// Port is a free TCP port that no other user of this package is given, in any
// process, until it is released. That holds also while nothing listens on it.
type Port struct {
	Number int
	// The UDP port of the same number is the lock; it dies with this program.
	lock net.PacketConn
}

// ReservePort finds a free port on loopback.
func ReservePort() (Port, error) {
	var err error
	for range 200 {
		port := Port{Number: firstPort + rand.IntN(portCount)}
		if port.lock, err = net.ListenPacket("udp", port.Addr()); err != nil {
			continue
		}
		if err = CheckUnused(port.Addr()); err == nil {
			return port, nil
		}
		port.Release()
	}
	return Port{}, fmt.Errorf("find a free port: %w", err)
}

// CheckUnused fails if something listens at addr. It dials rather than listens: a
// child that is forked meanwhile would hold the listening socket open until its exec.
func CheckUnused(addr string) error {
	conn, err := net.Dial("tcp", addr)
	if err != nil {
		return nil //nolint:nilerr // a refusal is the good outcome
	}
	_ = conn.Close()
	return fmt.Errorf("%s is in use", addr)
}

// Addr is the port on 127.0.0.1.
func (p Port) Addr() string { return net.JoinHostPort(loopback, strconv.Itoa(p.Number)) }

// Release lets others have the port.
func (p Port) Release() {
	if p.lock != nil {
		_ = p.lock.Close()
	}
}
