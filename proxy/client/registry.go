package client

import (
	"cmp"
	"maps"
	"slices"
	"sync"
)

// Registry knows the proxy's clients. Its zero value is ready, and any goroutine may use it.
type Registry struct {
	mu      sync.Mutex
	clients map[int64]*Client
	lastID  int64
}

// Add gives the client its ID, unless there are limit clients already.
func (r *Registry) Add(c *Client, limit int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.clients) >= limit {
		return false
	}
	if r.clients == nil {
		r.clients = map[int64]*Client{}
	}
	r.lastID++
	c.ID = r.lastID
	r.clients[c.ID] = c
	return true
}

// Remove forgets a client.
func (r *Registry) Remove(c *Client) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.clients, c.ID)
}

// Get is the client with that ID, or nil.
func (r *Registry) Get(id int64) *Client {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.clients[id]
}

// All is the clients, by ID.
func (r *Registry) All() []*Client {
	r.mu.Lock()
	all := slices.Collect(maps.Values(r.clients))
	r.mu.Unlock()
	slices.SortFunc(all, func(a, b *Client) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// Count is the number of clients now, and of all that there have been.
func (r *Registry) Count() (now int, ever int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.clients), r.lastID
}
