package activity

import (
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
)

const (
	// maxFeed is the bytes that a feed keeps between two reads, and maxShown those of one command's arguments.
	maxFeed  = 8 << 20
	maxShown = 64 << 10
)

var errOverflow = errors.New("its clients send more than a monitor can be shown")

// feed is MONITOR's lines that one reader has yet to take.
type feed struct {
	lines      []byte
	overflowed bool
	expires    time.Time
}

// ReadFeed gives the lines since the reader's last call, each a RESP string. The first call starts the feed, which
// lasts until its lease ends. The next call renews that.
func (l *Log) ReadFeed(reader uint64, lease time.Duration) ([]byte, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last := l.feeds[reader]
	l.feeds[reader] = &feed{expires: time.Now().Add(lease)}
	l.monitored.Store(true)
	switch {
	case last == nil:
		return nil, nil
	case last.overflowed:
		return nil, errOverflow
	}
	return last.lines, nil
}

func (l *Log) show(c *client.Client, args resp.Args) {
	now := time.Now()
	line := appendLine(nil, now, c.Login.DB, c.Addr, acl.Redact(args))
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.feeds, func(_ uint64, f *feed) bool { return now.After(f.expires) })
	l.monitored.Store(len(l.feeds) > 0)
	for _, f := range l.feeds {
		f.overflowed = f.overflowed || len(f.lines)+len(line) > maxFeed
		if !f.overflowed {
			f.lines = append(f.lines, line...)
		}
	}
}

func appendLine(b []byte, at time.Time, db int, addr string, args resp.Args) []byte {
	b = fmt.Appendf(b, "+%d.%06d [%d %s]", at.Unix(), at.Nanosecond()/1000, db, addr)
	room := maxShown
	for i, arg := range args {
		if room <= 0 {
			b = fmt.Appendf(b, ` "... (%d more arguments)"`, len(args)-i)
			break
		}
		b = AppendQuoted(append(b, ' '), arg[:min(len(arg), room)])
		if len(arg) > room {
			b = fmt.Appendf(b[:len(b)-1], `... (%d more bytes)"`, len(arg)-room)
		}
		room -= len(arg) + 1
	}
	return append(b, '\r', '\n')
}

var escapes = [256]byte{'\\': '\\', '"': '"', '\n': 'n', '\r': 'r', '\t': 't', '\a': 'a', '\b': 'b'}

// AppendQuoted quotes as MONITOR and redis-cli do.
func AppendQuoted(b, text []byte) []byte {
	const digits = "0123456789abcdef"
	b = append(b, '"')
	for _, c := range text {
		switch {
		case escapes[c] != 0:
			b = append(b, '\\', escapes[c])
		case c < ' ' || c > '~':
			b = append(b, '\\', 'x', digits[c>>4], digits[c&15])
		default:
			b = append(b, c)
		}
	}
	return append(b, '"')
}
