package activity

import (
	"bytes"
	"maps"
)

// A script can make up error codes, so their number and length are bounded, as in Redis. Any other counts as ERR.
const maxCodes, maxCodeLength = 128, 32

// CountError records an error reply to a client. The reply may be cut short after its code.
func (l *Log) CountError(reply []byte) {
	code := reply[1:min(len(reply), 1+maxCodeLength)]
	// A code must end in a space, and must not have INFO's own punctuation.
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
