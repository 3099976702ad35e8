package nodes

import (
	"context"
	"errors"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
)

// openOnBehalf is Open, but also for a client whose password has been changed since it logged in. On Redis that client
// would carry on. The link is then the proxy's own user's, and asks the ACL before each of the client's commands.
func (c *Cluster) openOnBehalf(ctx context.Context, addr string, login Login) (*Conn, error) {
	conn, err := c.Open(ctx, addr, login)
	refusal, refused := errors.AsType[*LoginError](err)
	if !refused || login.Identity.kind != caller || login.Replica {
		return conn, err
	}
	if conn, err = c.Open(ctx, addr, Own(login.Proto)); err != nil {
		return nil, err
	}
	conn.login, conn.refused = login, refusal
	return conn, nil
}

// judgedAsTheyRun are the commands for which ACL DRYRUN is not enough, or whose reply depends on the user.
var judgedAsTheyRun = []string{"eval", "eval_ro", "evalsha", "evalsha_ro", "fcall", "fcall_ro", "sort", "sort_ro", "acl"}

// permit does for a link of openOnBehalf what the node does for any other. The reply is the ACL's refusal, or nil.
func (c *Conn) permit(commands [][][]byte) (resp.Value, error) {
	if c.refused == nil {
		return nil, nil
	}
	var questions [][][]byte
	for _, args := range commands {
		is := func(name string) bool { return planner.Is(args[0], name) }
		switch {
		case slices.ContainsFunc(judgedAsTheyRun, is):
			c.Close()
			return nil, c.refused
		case !is("exec"): // the node would queue the question
			questions = append(questions, DryRun(c.login.Identity, args))
		}
	}
	answers, err := c.exchange(questions)
	if broken, ok := errors.AsType[*LinkError](err); ok {
		broken.Sent = false // only the questions were
	}
	for _, answer := range answers {
		if answer.Code() == "BUSY" {
			return answer, nil
		}
		if answer.Err() != nil { // this node has no such user
			c.Close()
			return nil, c.refused
		}
		if refusal := DryRunVerdict(answer); refusal != nil {
			return resp.AppendError(nil, refusal), nil
		}
	}
	return nil, err
}
