package nodes

import (
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

var (
	askingCommand = resp.Command("ASKING")
	multiCommand  = resp.Command("MULTI")
	execCommand   = resp.Command("EXEC")
)

// Exchange runs a request's Args or Multi once, on a stream. Its error is of the kind that a [Request.Stream] gives.
func Exchange(stream *link.Stream, request Request, asking bool) (resp.Value, error) {
	commands := []resp.Args{request.Args}
	if request.Args == nil {
		commands = slices.Concat([]resp.Args{multiCommand}, request.Multi, []resp.Args{execCommand})
	}
	if asking {
		commands = slices.Insert(commands, 0, askingCommand)
	}
	replies, err := stream.Do(commands...)
	if err != nil && request.Write {
		return nil, UnknownOutcome(err)
	} else if err != nil {
		return nil, err
	}
	reply := replies[len(replies)-1]
	if reply.Err() == nil {
		return reply, nil
	}
	refusal := resp.Error(reply.Bytes())
	if i := slices.IndexFunc(replies[:len(replies)-1], func(reply resp.Value) bool { return reply.Err() != nil }); i >= 0 {
		refusal = FirstError(resp.Error(replies[i].Bytes()), refusal)
	}
	if ParseRedirect(refusal, stream.Addr()).Kind != NoRedirect {
		return nil, refusal
	}
	return resp.AppendError(nil, refusal), nil
}
