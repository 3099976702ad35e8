package link

import (
	"context"
	"errors"
)

var errLostPlace = errors.New("the proxy has lost its place on it while the link was being made")

// Membership is the proxy's place among the proxies of the cluster. They know each other by the names of their links, and
// cut a silent one off by killing those. Any goroutine may use it.
type Membership interface {
	// Name is the name of each link that may touch keys.
	Name() string
	// Admit waits until such a link, which is new and has its name, may be used.
	Admit(ctx context.Context, addr string) error
	// Losses rises whenever the proxy may have been cut off on a node.
	Losses(addr string) uint64
}

// SetMembership must be called before the first link is made.
func (d *Dialer) SetMembership(m Membership) { d.membership = m }

func (d *Dialer) governs(login Login) bool {
	return d.membership != nil && !login.Keyless && login.Identity.kind != guest
}

func (d *Dialer) losses(addr string, login Login) uint64 {
	if !d.governs(login) {
		return 0
	}
	return d.membership.Losses(addr)
}

type fenceKey struct{}

// WithFence has Borrow ask a fence once it has its stream, which may be much newer than the request.
func WithFence(ctx context.Context, fence func(addr string) error) context.Context {
	return context.WithValue(ctx, fenceKey{}, fence)
}

func askFence(ctx context.Context, addr string) error {
	if fence, ok := ctx.Value(fenceKey{}).(func(string) error); ok {
		return fence(addr)
	}
	return nil
}
