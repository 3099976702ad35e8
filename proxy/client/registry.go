package client

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
)

// Registry knows the proxy's clients. Its zero value is ready, and any goroutine may use it.
type Registry struct {
	mu      sync.Mutex
	clients map[int64]*Client
	// base comes before the first ID, and added counts the IDs given since.
	base, added int64
}

// maxBase leaves 2^52 IDs below 2^53, which is as far as a client that keeps numbers in a double can count.
const maxBase = 1 << 52

// Add gives the client its ID, unless there are limit clients already.
func (r *Registry) Add(c *Client, limit int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.clients) >= limit {
		return false
	}
	if r.clients == nil {
		// A client's connections may reach several proxies, where an ID must not name a stranger. Proxies share no
		// counter, so each starts at random.
		r.clients, r.base = map[int64]*Client{}, rand.Int64N(maxBase)
	}
	r.added++
	c.ID = r.base + r.added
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
	return len(r.clients), r.added
}
