package pubsub

import (
	"context"
	"errors"
	"time"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// permitEvery is how often the ACL is asked about subscriptions that no node holds under their user's name.
const permitEvery = 250 * time.Millisecond

// open makes a link as the subscriber's user. A client whose password has been changed since it logged in carries on, as
// on Redis: its link is the proxy's own user's, and it is closed when it loses the right to a topic.
func (s *subscriber) open(ctx context.Context, id linkID) (*link.Push, error) {
	opened, refusal := s.cluster.OpenPush(ctx, id.addr, link.Login{Identity: id.identity})
	if _, refused := errors.AsType[*link.LoginError](refusal); !refused {
		return opened, refusal
	}
	if s.permitted(ctx, id.identity) != nil {
		return nil, refusal
	}
	opened, err := s.cluster.OpenPush(ctx, id.addr, link.Own(resp.RESP3))
	if err != nil {
		return nil, err
	}
	go func() {
		defer panics.Contain(s.client.Kill)
		for {
			select {
			case <-opened.Ended():
				return
			case <-time.After(permitEvery):
			}
			if s.permitted(context.WithoutCancel(ctx), id.identity) != nil {
				s.client.Kill()
				return
			}
		}
	}()
	return opened, nil
}

func (s *subscriber) permitted(ctx context.Context, caller link.Identity) error {
	var commands []resp.Args
	s.locked(func() {
		for t := range s.topics {
			commands = append(commands, t.command("subscribe"))
		}
	})
	return acl.Check(ctx, s.cluster, caller, commands...)
}
