package session

import (
	"bytes"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/command/scripts"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// scriptRead is what is known of a script, or else why nothing is.
type scriptRead struct {
	code *scripts.Code
	err  error
}

// findScript gives the command to run in the place of one that runs a script, and what is known of that script. If it
// gives neither code nor error, the script is being read, and the command has to be offered again.
func (s *Session) findScript(table *planner.Table, command *planner.Command, frame *resp.Request) (*planner.Command, *resp.Request, scriptRead) {
	code, substitute := s.host.Scripts.Find(s.client.Login.Identity, command, frame.Args, s.host.loop.Now)
	if substitute != nil {
		if other, refusal := table.Lookup(substitute); refusal == "" {
			command, frame = other, &resp.Request{Args: substitute, Wire: resp.AppendCommand(nil, substitute)}
		}
	}
	known := scriptRead{code: code}
	if s.script != nil {
		known, s.script = *s.script, nil
	} else if code == nil {
		found, takes, name := new(scriptRead), command.Takes, bytes.Clone(frame.Args[1])
		s.prepare(func(run *engine.Run) { found.code, found.err = s.host.Scripts.Read(run, takes, name) }, func() { s.script = found })
	}
	return command, frame, known
}

// A script can write, and then return the very text with which a node turns a command down. So that text counts only if
// the node also turns down a script that does nothing, on the same keys.

// emptyScript has a shebang, so that a node takes it for a write.
const emptyScript = "#!lua\nreturn"

// tryEmptyScript tells done whether the node turns down an empty script in r's place. err says that the link failed.
func (s *Session) tryEmptyScript(r *request, to *link.Link, done func(turnedDown bool, err error)) {
	keys := r.command.Route(r.args(), nil).Keys
	p := &probe{}
	p.done = func(reply resp.Value) {
		done(reply.Err() != nil && nodes.ParseRedirect(resp.Error(reply.Bytes()), to.Addr()).Kind != nodes.NoRedirect, p.lost)
	}
	to.SendCommand(link.Sending{Waiter: p, Asking: r.place().Asking, Copy: true}, resp.Command("EVAL", emptyScript, len(keys), keys))
}

// precedeScript goes just before a script that is sent again. What it waits for may end at any instant, and asking
// only afterwards would then take the node's last refusal for the script's reply.
func (s *Session) precedeScript(r *request, to *link.Link) {
	s.tryEmptyScript(r, to, func(turnedDown bool, _ error) { r.turnedDown = turnedDown })
}

// checkScriptRefusal calls follow if it was the node that turned r down. Otherwise r has its reply.
func (s *Session) checkScriptRefusal(r *request, follow func()) {
	// The caller may have no right to EVAL.
	s.tryEmptyScript(r, s.host.engine.Sender.Links.Group(s.client.Login.Own()).To(r.addr), func(turnedDown bool, err error) {
		switch {
		case s.closed:
			r.stamp(s.host.Router.Wrote)
			r.leave()
		case err != nil:
			r.Lost(link.Unanswered(r.addr, err))
		case turnedDown:
			follow()
		default:
			s.answered(r, r.reply.Len())
		}
	})
}
