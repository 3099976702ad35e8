package session

// hazards is the requests in flight that a later one of the same session must not pass, by key. A request is fragile
// if it can be turned down, or run late, while a later one on its key runs: it has several keys, or is on a replica.
type hazards struct {
	keys map[uint64]hazard
	// most is the largest size that keys has had, and so the size of its memory.
	most                                int
	fragile, replicaReads, opaqueWrites int
}

type hazard struct{ fragileReads, fragileWrites, writes int32 }

func (h *hazards) add(r *request) {
	if h.keys == nil {
		h.keys = map[uint64]hazard{}
	}
	r.guarded = true
	h.count(r, 1)
	h.most = max(h.most, len(h.keys))
}

func (h *hazards) remove(r *request) {
	r.guarded = false
	h.count(r, -1)
}

func (h *hazards) count(r *request, n int) {
	var change hazard
	if r.write {
		change.writes = int32(n)
	}
	if r.manyKeys || r.onReplica {
		h.fragile += n
		change.fragileWrites, change.fragileReads = change.writes, int32(n)-change.writes
	}
	if r.onReplica {
		h.replicaReads += n
	}
	if r.opaque {
		h.opaqueWrites += n
	}
	for _, hash := range r.keyHashes() {
		on := h.keys[hash]
		on = hazard{on.fragileReads + change.fragileReads, on.fragileWrites + change.fragileWrites, on.writes + change.writes}
		if on == (hazard{}) {
			delete(h.keys, hash)
		} else {
			h.keys[hash] = on
		}
	}
}

// block reports whether r must wait for a fragile request.
func (h *hazards) block(r *request) bool {
	if h.fragile == 0 {
		return false
	}
	if r.opaque && h.replicaReads > 0 {
		return true
	}
	for _, hash := range r.keyHashes() {
		if on := h.keys[hash]; on.fragileWrites > 0 || r.write && on.fragileReads > 0 {
			return true
		}
	}
	return false
}

// written reports whether a write in flight may change what r reads. Writes are counted only while the policy uses
// replicas.
func (h *hazards) written(r *request) bool {
	for _, hash := range r.keyHashes() {
		if h.keys[hash].writes > 0 {
			return true
		}
	}
	return h.opaqueWrites > 0
}

// shrink lets go of a map that a burst has grown. Nothing may be in flight.
func (h *hazards) shrink() {
	if h.most > 64 {
		*h = hazards{}
	}
}
