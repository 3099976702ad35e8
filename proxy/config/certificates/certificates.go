// Package certificates makes TLS settings from PEM files, and follows the files as they are renewed.
package certificates

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"time"
)

// rereadAfter bounds how often the files are read, however many connections are made.
const rereadAfter = 200 * time.Millisecond

// Files names PEM files. Any may be empty, but a certificate needs its key.
type Files struct{ Cert, Key, CA string }

// Source holds what the files held when they were last good. Any goroutine may use it.
type Source struct {
	files  Files
	logger *slog.Logger

	mu      sync.Mutex
	read    time.Time
	good    contents
	failing bool
}

type contents struct {
	own         []tls.Certificate
	authorities *x509.CertPool
}

// Open reads the files.
func Open(files Files, logger *slog.Logger) (*Source, error) {
	good, err := files.load()
	return &Source{files: files, logger: logger, read: time.Now(), good: good}, err
}

func (f Files) load() (c contents, err error) {
	if (f.Cert == "") != (f.Key == "") {
		return c, errors.New("a certificate file and a key file must be given together")
	}
	if f.Cert != "" {
		pair, err := tls.LoadX509KeyPair(f.Cert, f.Key)
		if err != nil {
			return c, fmt.Errorf("certificate %s with key %s: %w", f.Cert, f.Key, err)
		}
		c.own = []tls.Certificate{pair}
	}
	if f.CA != "" {
		text, err := os.ReadFile(f.CA)
		if err != nil {
			return c, err
		}
		c.authorities = x509.NewCertPool()
		if !c.authorities.AppendCertsFromPEM(text) {
			return c, fmt.Errorf("%s holds no PEM certificate", f.CA)
		}
	}
	return c, nil
}

// current keeps the last good contents while the files are bad, as they are half way through a renewal.
func (s *Source) current() contents {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.read) > rereadAfter {
		fresh, err := s.files.load()
		if err == nil {
			s.good = fresh
		} else if !s.failing {
			s.logger.Warn("keeping the last good TLS files", "error", err)
		}
		s.read, s.failing = time.Now(), err != nil
	}
	return s.good
}

// Server is the settings of a server. With a CA file, clients must show a certificate from it.
func (s *Source) Server() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		c := s.current()
		config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: c.own, ClientCAs: c.authorities}
		if c.authorities != nil {
			config.ClientAuth = tls.RequireAndVerifyClientCert
		}
		return config, nil
	}}
}

// Client gives the settings for one connection to a host, which is verified as serverName unless that is empty.
// Without a CA file it trusts the system's authorities.
func (s *Source) Client(serverName string) func(host string) *tls.Config {
	return func(host string) *tls.Config {
		c := s.current()
		return &tls.Config{MinVersion: tls.VersionTLS12, ServerName: cmp.Or(serverName, host), Certificates: c.own, RootCAs: c.authorities}
	}
}
