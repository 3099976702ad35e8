package session

import (
	"bytes"
	"errors"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
)

func (s *Session) setCaching(word []byte) {
	mode, yes := s.client.Tracking.Mode, resp.Is(word, "yes")
	switch {
	case mode == client.TrackingOff:
		s.replyError(errors.New("CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or OPTOUT mode enabled"))
	case !yes && !resp.Is(word, "no"):
		s.replyError(client.ErrSyntax)
	case yes && mode != client.TrackOptIn:
		s.replyError(errCachingYes)
	case !yes && mode != client.TrackOptOut:
		s.replyError(errCachingNo)
	default:
		s.caching = true
		s.replyWith(resp.OK)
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
	kept := cloneArgs(keys)
	s.unjudged++
	s.check(func(refusal error) {
		s.unjudged--
		if refusal != nil {
			open(refusal)
		} else {
			tracker.Arm(kept, armed)
		}
	}, command.AppendStandIns(nil, cloneArgs(args), kept)...)
}

// mayTrackAnything reports whether keys can be watched before the ACL has allowed their read. Any other user would be
// told when a forbidden key changes.
func (s *Session) mayTrackAnything() bool { return s.rights.unrestricted && !s.rightsAreOld() }

// trackCall is track for a command that goes to the engine. Its result must be called before the handler.
func (s *Session) trackCall(call *client.Call) (arm func(*engine.Run) error) {
	tracker := s.client.Tracking.Tracker
	if tracker == nil {
		return func(*engine.Run) error { return nil }
	}
	var (
		read, written [][]byte
		unjudged      []resp.Args
	)
	for c := range call.All {
		if s.tracks(c.Command) {
			read = append(read, c.Route.Keys...)
			if !s.mayTrackAnything() {
				unjudged = c.Command.AppendStandIns(unjudged, c.Args, c.Route.Keys)
			}
		}
		if c.Command.Write && !c.Command.Blocking {
			written = append(written, c.Route.Keys...)
		}
	}
	return func(run *engine.Run) error {
		if len(written) > 0 {
			tracker.Writing(written, false)
		}
		if len(read) == 0 {
			return nil
		}
		if err := run.Check(unjudged...); err != nil {
			return err
		}
		armed := make(chan error, 1)
		err := run.Await(func(wake func()) {
			tracker.Arm(read, func(err error) {
				armed <- err
				wake()
			})
		})
		if err != nil {
			return err
		}
		return <-armed
	}
}

func cloneArgs(args resp.Args) resp.Args {
	kept := make(resp.Args, len(args))
	for i, arg := range args {
		kept[i] = bytes.Clone(arg)
	}
	return kept
}
