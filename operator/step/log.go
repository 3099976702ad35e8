package step

import (
	"bytes"
	"time"
)

// FingerprintSize is the bytes in a write's fingerprint. Anyone may read a report, so it is too few to tell what was written.
const FingerprintSize = 2

// AOF is what an append-only file says of itself. A primary and its replica log the same writes in the same order,
// so their logs can be compared where no record ties them to an offset. The zero value says nothing.
type AOF struct {
	// Began is the second in which its base file was made, and Ended when it was last written to.
	Began, Ended time.Time
	// Writes holds the fingerprints of those that follow the base file: all of a primary's, and a replica's last ones.
	Writes []byte
	// Count is how many follow the base file.
	Count int
	// Torn is set if it ends inside a write.
	Torn bool
}

// lacks reports whether a primary's log ends before its replica's. Where the writes cannot tell, a torn end does.
func (l AOF) lacks(replica AOF) bool {
	switch {
	case l.Ended.IsZero():
		return false
	case replica.Ended.IsZero():
		return l.Torn
	case l.Began.After(replica.Ended):
		return false
	case l.Began.Before(replica.Began) && l.Count < replica.Count:
		return true
	case len(replica.Writes) == 0:
		return l.Torn || len(l.Writes) == 0 && l.Began.Before(replica.Began)
	}
	if places := bytes.Count(l.Writes, replica.Writes); places > 0 {
		return places > 1 && l.Torn // writes that repeat mark no place
	}
	// The base file may hold the first of the replica's last writes, or all of them.
	for rest := replica.Writes; len(rest) > 0; rest = rest[min(FingerprintSize, len(rest)):] {
		if bytes.HasPrefix(l.Writes, rest) {
			return l.Torn
		}
	}
	return l.Torn || !l.Began.Add(time.Second).After(replica.Ended)
}
