package replicas

import (
	"errors"
	"slices"
	"sort"
	"strconv"

	"github.com/bitspan/bitspan/proxy/nodes"
)

// position is how far a node has come in a replication stream.
type position struct {
	stream string
	offset int64
	// linked is set for a replica that follows its primary and loads nothing.
	primary, linked bool
}

// parsePosition reads a reply to INFO replication.
func parsePosition(info string) (position, error) {
	field := func(name string) string { return nodes.InfoField(info, name) }
	p := position{stream: field("master_replid"), primary: field("role") == "master"}
	offset := field("master_repl_offset")
	if !p.primary {
		// This is what the replica has applied. It may have read much more.
		offset = field("slave_repl_offset")
		p.linked = field("master_link_status") == "up" && field("master_sync_in_progress") == "0"
	}
	var err error
	if p.offset, err = strconv.ParseInt(offset, 10, 64); err != nil || p.stream == "" {
		return position{}, errors.New("its reply to INFO replication has no replication ID or offset")
	}
	return p, nil
}

const maxMarks = 256

// history holds the samples of one primary's stream, oldest first.
type history struct {
	stream string
	marks  []mark
}

// mark says that the primary had written no further than offset at an instant.
type mark struct {
	at     instant
	offset int64
}

func (h *history) add(p position, at instant) {
	last := len(h.marks) - 1
	switch {
	case p.stream != h.stream, last >= 0 && p.offset < h.marks[last].offset:
		h.stream, h.marks = p.stream, h.marks[:0]
	case last >= 0 && p.offset == h.marks[last].offset:
		h.marks = h.marks[:last]
	case len(h.marks) == maxMarks:
		h.thin()
	}
	h.marks = append(h.marks, mark{at: at, offset: p.offset})
}

// thin drops the mark whose loss overstates a lag by the smallest share, so
// that the marks reach back any distance. It keeps the oldest and the newest.
func (h *history) thin() {
	newest := h.marks[len(h.marks)-1].at
	drop, least := 1, 0.0
	for i := 1; i < len(h.marks)-1; i++ {
		share := float64(h.marks[i+1].at-h.marks[i-1].at) / float64(newest-h.marks[i-1].at)
		if i == 1 || share < least {
			drop, least = i, share
		}
	}
	h.marks = slices.Delete(h.marks, drop, drop+1)
}

// reachedBy returns the instant as of which a replica at p is fresh, or zero.
func (h *history) reachedBy(p position) instant {
	reached := sort.Search(len(h.marks), func(i int) bool { return h.marks[i].offset > p.offset })
	if p.stream != h.stream || reached == 0 {
		return 0
	}
	return h.marks[reached-1].at
}
