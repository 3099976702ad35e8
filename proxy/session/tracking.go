package session

import (
	"bytes"
	"context"
	"errors"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
)

func (s *Session) setCaching(word []byte) {
	mode, yes := s.client.Tracking.Mode, planner.Is(word, "yes")
	switch {
	case mode == client.TrackingOff:
		s.replyError(errors.New("CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled"))
	case !yes && !planner.Is(word, "no"):
		s.replyError(client.ErrSyntax)
	case yes && mode != client.TrackOptIn:
		s.replyError(errCachingYes)
	case !yes && mode != client.TrackOptOut:
		s.replyError(errCachingNo)
	default:
		s.caching = true
		s.replyWith(okReply)
	}
}

const (
	errCachingYes = resp.Error("ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode.")
	errCachingNo  = resp.Error("ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode.")
)

// tracks reports whether the client may cache what it reads with this command.
func (s *Session) tracks(command *planner.Command) bool {
	mode := s.client.Tracking.Mode
	return (command.ReadOnly || command.Script) &&
		(mode == client.TrackAll || mode == client.TrackOptIn && s.caching || mode == client.TrackOptOut && !s.caching)
}

// track holds a read back until its keys are watched, and tells the tracker of a write.
func (s *Session) track(r *request, command *planner.Command, args, keys [][]byte) {
	tracker := s.client.Tracking.Tracker
	if tracker == nil || len(keys) == 0 {
		return
	}
	if command.Write {
		tracker.Writing(keys, s.unjudged > 0)
	}
	if !s.tracks(command) {
		return
	}
	open := r.gate()
	armed := func(err error) { s.host.loop.Post(func() { open(err) }) }
	if s.mayTrackAnything() {
		tracker.Arm(keys, armed)
		return
	}
	kept := make([][]byte, len(keys))
	for i, key := range keys {
		kept[i] = bytes.Clone(key)
	}
	s.unjudged++
	s.dryRun(func(refusal error) {
		if s.unjudged--; refusal != nil {
			open(refusal)
		} else {
			tracker.Arm(kept, armed)
		}
	}, r.slot, args)
}

// mayTrackAnything reports whether keys can be watched before the ACL has allowed their read. Any other user would be
// told when a forbidden key changes.
func (s *Session) mayTrackAnything() bool { return s.rights.unrestricted && !s.rightsAreOld() }

// trackCall is track for a command that goes to a handler. Its result must be called before the handler.
func (s *Session) trackCall(call *client.Call) (arm func(context.Context) error) {
	tracker := s.client.Tracking.Tracker
	var read, written [][]byte
	var unjudged [][][]byte
	for _, c := range append([]*client.Call{call}, call.Queued...) {
		if s.tracks(c.Command) {
			if read = append(read, c.Route.Keys...); !s.mayTrackAnything() {
				unjudged = append(unjudged, c.Command.StandIns(c.Args, c.Route.Keys)...)
			}
		}
		if tracker != nil && c.Command.Write && !c.Command.Blocking {
			written = append(written, c.Route.Keys...)
		}
	}
	return func(ctx context.Context) error {
		if len(written) > 0 {
			tracker.Writing(written, false)
		}
		if len(read) == 0 {
			return nil
		}
		if err := s.host.Nodes.Permitted(ctx, call.Client.Login.Identity, unjudged...); err != nil {
			return err
		}
		armed := make(chan error, 1)
		tracker.Arm(read, func(err error) { armed <- err })
		select {
		case err := <-armed:
			return err
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
