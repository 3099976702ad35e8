package acl

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// restrictedFor is how long a user who was found to be restricted is asked about command by command.
const restrictedFor = 2 * time.Second

// Checker answers the ACL questions of one event loop, to which it belongs. Every answer comes from a node that was
// asked after the question was, so a right that has been withdrawn is never used. The questions of one turn about an
// unrestricted user share one ACL GETUSER.
type Checker struct {
	sender *nodes.Sender
	// open has this turn's questions, by user.
	open map[string][]question
	// restricted has the time at which each user was last found to be so.
	restricted map[string]time.Time
}

type question struct {
	caller   link.Login
	commands []resp.Args
	done     func(error)
}

// NewChecker makes the checker of a sender's loop.
func NewChecker(sender *nodes.Sender) *Checker {
	c := &Checker{sender: sender, open: map[string][]question{}, restricted: map[string]time.Time{}}
	sender.Loop.Every(restrictedFor, func() {
		maps.DeleteFunc(c.restricted, func(_ string, at time.Time) bool { return sender.Loop.Now.Sub(at) > restrictedFor })
	})
	return c
}

// Check has Redis decide whether a caller may run some commands, without running them. A refusal is the NOPERM error that
// the first forbidden one would get. With no commands it asks whether the caller may do everything, and a refusal is
// ErrRestricted. done is called on the loop, and never before Check returns. The commands must stay unchanged until then.
func (c *Checker) Check(caller link.Login, commands []resp.Args, outage *nodes.Outage, done func(error)) {
	if err := c.sender.Unreachable(outage); err != nil {
		c.sender.Loop.Post(func() { done(err) })
		return
	}
	if len(c.open) == 0 {
		c.sender.Loop.Schedule(c)
	}
	name := caller.Identity.Name()
	c.open[name] = append(c.open[name], question{caller, commands, done})
}

// Work asks this turn's questions. Only the loop calls it.
func (c *Checker) Work() {
	for name, questions := range c.open {
		_, restricted := c.restricted[name]
		lone := len(questions) == 1 && len(questions[0].commands) == 1 && resp.CommandSize(questions[0].commands[0]) < 512
		if (restricted || lone) && !slices.ContainsFunc(questions, func(q question) bool { return q.commands == nil }) {
			c.askEach(questions)
		} else {
			c.askAboutUser(name, questions)
		}
	}
	clear(c.open)
}

func (c *Checker) askAboutUser(name string, questions []question) {
	batch := &nodes.Batch{Requests: []nodes.Request{GetUser(name, questions[0].caller.Proto)}}
	batch.Done = func() {
		err := batch.Results[0].Failure()
		if err == nil && !unrestricted(batch.Results[0].Reply) {
			err, c.restricted[name] = ErrRestricted, c.sender.Loop.Now
		}
		var rest []question
		for _, q := range questions {
			if q.commands != nil && errors.Is(err, ErrRestricted) {
				rest = append(rest, q)
			} else {
				q.done(err)
			}
		}
		if rest != nil {
			c.askEach(rest)
		}
	}
	c.sender.Send(batch)
}

func (c *Checker) askEach(questions []question) {
	batch := &nodes.Batch{Requests: make([]nodes.Request, len(questions))}
	for i, q := range questions {
		batch.Requests[i] = dryRuns(q.caller, q.commands)
	}
	batch.Done = func() {
		for i, q := range questions {
			q.done(verdict(batch.Results[i]))
		}
	}
	c.sender.Send(batch)
}
