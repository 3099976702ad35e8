package client

// TrackingMode says which of a client's reads are tracked.
type TrackingMode uint8

// The modes of CLIENT TRACKING.
const (
	TrackingOff TrackingMode = iota
	TrackAll
	TrackOptIn
	TrackOptOut
	TrackBroadcast // none: the tracker follows prefixes by itself
)

// Tracking is a client's client-side caching. CLIENT TRACKING's handler sets it, and the session applies it, along
// with CLIENT CACHING. A tracking client's reads go to primaries.
type Tracking struct {
	Mode    TrackingMode
	Tracker Tracker
}

// Tracker sends one client its invalidations. The session calls it from its event loop, so it must not block, and
// must copy any key that it keeps.
type Tracker interface {
	// Arm makes sure that the client is told of the next change of each key, and then calls done, from any goroutine.
	// The session calls it once the ACL has allowed the read, and sends the read only after done. It arms the keys of
	// pipelined reads side by side.
	Arm(keys [][]byte, done func(error))
	// Writing tells of a write by the client itself. What it has the connection invalidate follows that write's reply.
	// unarmed says that the keys of some earlier reads have yet to be armed.
	Writing(keys [][]byte, unarmed bool)
	// Sync calls done, from any goroutine, once the client has been sent the invalidations for all that a node had
	// done before the call.
	Sync(addr string, done func())
}
