package session

import (
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
)

// recordQueued records the commands of a transaction at its EXEC, which is when Redis shows them.
func (s *Session) recordQueued(tx *transaction) {
	if tx.doomed {
		return
	}
	for _, call := range tx.calls {
		s.host.activity.Received(&s.client, call.Command, call.Args, call.Route.Keys)
	}
}

// failed is for a request whose reply is due. An error is always in its reply: never short, and never passed on.
func (r *request) failed() bool {
	return r.reply.Len() > 0 && resp.Kind(r.reply.Front()[0]) == resp.SimpleError
}

// recordAnswer records a request whose reply is due.
func (s *Session) recordAnswer(r *request, took time.Duration) {
	if r.failed() {
		s.host.activity.Failed(r.command, r.reply.Front())
	}
	if s.host.activity.Answered(r.command, took) && r.addr != "" && r.plan == nil {
		s.recordLate(r, took)
	}
}

func (s *Session) recordLate(r *request, took time.Duration) {
	switch recorder := s.host.activity; {
	case r.scatter != nil:
		// The client's later commands have only waited behind the first.
		if s.host.loop.Now.Sub(s.loggedSplit) >= took {
			s.loggedSplit = s.host.loop.Now
			recorder.Slow(&s.client, r.scatter.args(), took)
		}
	case !recorder.TakesLate():
	case r.tx != nil:
		for _, call := range r.tx.calls {
			recorder.Late(&s.client, r.addr, call.Args, r.arrived)
		}
	case r.wire != nil:
		recorder.Late(&s.client, r.addr, r.args(), r.arrived)
	}
}

// args puts the command together again.
func (whole *scatter) args() resp.Args {
	var args resp.Args
	for i, r := range whole.parts {
		part := r.args()
		if i == 0 {
			// Whatever follows the keys, such as the path of JSON.MGET, is in every part.
			rest := part[min(1+len(whole.split.Parts[0].Positions), len(part)):]
			args = append(make(resp.Args, 1+whole.split.Keys), rest...)
			args[0] = part[0]
		}
		for j, position := range whole.split.Parts[i].Positions {
			args[1+position] = part[1+j]
		}
	}
	return args
}

// recordTask records a command that has had the session to itself.
func (s *Session) recordTask(call *client.Call, took time.Duration, reply []byte, err error) {
	if err != nil {
		reply = resp.AppendError(nil, err)
	}
	if len(reply) > 0 && resp.Kind(reply[0]) == resp.SimpleError {
		s.host.activity.Failed(call.Command, reply)
	}
	if !call.Waited {
		s.host.activity.Answered(call.Command, took)
	}
}
