package activity

import (
	"bytes"
	"maps"
)

// A script can make up error codes, so their number and length are bounded, as in Redis. Any other counts as ERR.
const maxCodes, maxCodeLength = 128, 32

// CountError records an error reply to a client. Its start is enough.
func (l *Log) CountError(reply []byte) {
	code := reply[1:min(len(reply), 1+maxCodeLength)]
	// INFO's own punctuation ends the search too, and is then no space.
	end := bytes.IndexAny(code, " #:\r\n")
	l.mu.Lock()
	defer l.mu.Unlock()
	if end > 0 && code[end] == ' ' && (len(l.errors) < maxCodes || l.errors[string(code[:end])] > 0) {
		l.errors[string(code[:end])]++
	} else {
		l.errors["ERR"]++
	}
}

// Errors gives the number of error replies, by code. It waits for no loop.
func (l *Log) Errors() map[string]int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.errors)
}
