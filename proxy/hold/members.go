package hold

import "github.com/bitspan/bitspan/proxy/hold/protocol"

// ID is this proxy's among the members.
func (m *Manager) ID() uint64 { return m.id }

// LinkName is the name that the nodes know the links of this proxy's clients by.
func (m *Manager) LinkName() string { return m.driver.Name() }

// Peers are the IDs of the other members.
func (m *Manager) Peers() []uint64 {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.machine.Peers()
}

// Recheck has the nodes asked which members still have links.
func (m *Manager) Recheck() {
	m.driver.gate.loop.Post(func() { m.driver.event((*protocol.Machine).Recheck) })
}
