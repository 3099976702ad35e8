package session

// hazards is the requests in flight that a later one of the same session must not pass, by key. A request is fragile
// if it can be turned down, or run late, while a later one on its key runs: it has several keys, is on a replica, or is a plan.
type hazards struct {
	keys map[uint64]hazard
	// most is the largest size that keys has had, and so the size of its memory.
	most int
	// counted is the number of requests.
	counted                                    int
	fragile, replicaReads, opaqueWrites, plans int32
}

type hazard struct{ fragileReads, fragileWrites, reads, writes int32 }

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

func (h *hazards) count(r *request, n int32) {
	fragile := r.manyKeys || r.onReplica || r.plan != nil
	h.counted += int(n)
	h.fragile += when(fragile, n)
	h.replicaReads += when(r.onReplica, n)
	h.opaqueWrites += when(r.opaque, n)
	h.plans += when(r.plan != nil, n)
	for i, hash := range r.keyHashes() {
		on, write := h.keys[hash], r.writes(i)
		on.writes += when(write, n)
		on.reads += when(!write, n)
		on.fragileWrites += when(fragile && write, n)
		on.fragileReads += when(fragile && !write, n)
		if on == (hazard{}) {
			delete(h.keys, hash)
		} else {
			h.keys[hash] = on
		}
	}
}

func when(condition bool, n int32) int32 {
	if condition {
		return n
	}
	return 0
}

// writes reports whether the request may change the key that its i-th hash stands for.
func (r *request) writes(i int) bool { return r.Write && i >= int(r.onlyRead) }

// block reports whether r must wait: for a fragile request or, if it is a plan and so takes other links, for any.
func (h *hazards) block(r *request) bool {
	plan := r.plan != nil
	switch {
	case h.fragile == 0 && !plan:
		return false
	case r.opaque && h.replicaReads+h.plans > 0, plan && h.opaqueWrites > 0:
		return true
	}
	for i, hash := range r.keyHashes() {
		on := h.keys[hash]
		if plan {
			on.fragileReads, on.fragileWrites = on.reads, on.writes
		}
		if on.fragileWrites > 0 || r.writes(i) && on.fragileReads > 0 {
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
