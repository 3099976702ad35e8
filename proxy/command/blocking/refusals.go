package blocking

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
)

const (
	// refusalPause is the wait after a node has refused a try for now.
	refusalPause = 100 * time.Millisecond
)

// refusedForNow reports whether err is about the state of a node, which fails a new command and not one that waits.
func refusedForNow(err error) bool {
	if reply, ok := errors.AsType[resp.Error](err); ok {
		return slices.Contains([]string{"BUSY", "NOREPLICAS", "MISCONF"}, reply.Code())
	}
	return err != nil && strings.Contains(err.Error(), ": BUSY ") // as the reason why the ACL or tracking did not answer
}

// unwrap gives the reply to the one command of a transaction.
func unwrap(reply resp.Value) resp.Value {
	if elems := reply.Elems(); len(elems) == 1 {
		return elems[0]
	}
	if reply.Code() == "EXECABORT" {
		return resp.AppendError(nil, nodes.WithoutExecAbort(resp.Error(reply.Bytes())))
	}
	return reply
}

// briefly makes a command fit to be sent outside a transaction, where it would block. At maxmemory, Redis 7.2 queues
// no command at all.
func briefly(args resp.Args) [][]byte {
	const instant = "0.001"
	args = slices.Clone(args)
	switch name := strings.ToLower(string(args[0])); name {
	case "blmpop", "bzmpop":
		args[1] = []byte(instant)
	case "blpop", "brpop", "bzpopmin", "bzpopmax", "blmove", "brpoplpush":
		args[len(args)-1] = []byte(instant)
	case "xread", "xreadgroup":
		for i := 1; i+1 < len(args) && !resp.Is(args[i], "streams"); i++ {
			if resp.Is(args[i], "group") {
				i += 2
			} else if timeout, valid := resp.ParseInt(args[i+1]); resp.Is(args[i], "block") && valid && timeout >= 0 {
				args = slices.Delete(args, i, i+2)
				i--
			}
		}
	}
	return args
}
