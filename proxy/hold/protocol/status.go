package protocol

import (
	"cmp"
	"slices"
	"time"

	"github.com/bitspan/bitspan/proxy/hold/table"
)

// HoldStatus describes a hold that keeps plain commands back.
type HoldStatus struct {
	// Proxy is the owner, or zero for a hold that awaits recovery.
	Proxy   uint64
	Granted bool
	Age     time.Duration
	Claims  int
	// First is the first of its claims.
	First table.Claim
}

// Holds lists such holds, the oldest first.
func (m *Machine) Holds() (holds []HoldStatus) {
	for _, e := range m.Table.Entries() {
		a := askOf(e)
		for c := range e.Claims {
			if c.Mode.Strong() && a != m.starting {
				holds = append(holds, HoldStatus{a.Stamp.Proxy * number(!a.abandoned), e.Granted(), m.now - a.since, e.Len(), c})
				break
			}
		}
	}
	slices.SortFunc(holds, func(a, b HoldStatus) int { return cmp.Compare(b.Age, a.Age) })
	return holds
}

// Peers lists the other proxies.
func (m *Machine) Peers() (ids []uint64) {
	for _, p := range m.peers {
		ids = append(ids, p.id)
	}
	return ids
}
