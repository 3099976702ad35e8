package session

import (
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

// stamp tells the router of a request's writes, so that no replica serves their keys before it has them.
func (r *request) stamp(wrote func(hashes []uint64)) {
	switch {
	case !r.Write || !r.session.host.Router.Policy().UsesReplicas():
	case r.tx != nil:
		for _, call := range r.tx.calls {
			stamp(wrote, call.Command, call.Args, call.Route)
		}
	case r.command.Class == planner.ClassOneSlot:
		wrote(r.keyHashes())
	default:
		args := r.args()
		stamp(wrote, r.command, args, r.command.Route(args, nil))
	}
}

// stampCall is stamp for a command that the engine has run.
func (s *Session) stampCall(outer *client.Call, err error) {
	router := s.host.Router
	if !router.Policy().UsesReplicas() {
		return
	}
	wrote := router.Wrote
	if nodes.MayHaveRun(err) {
		wrote = router.MayHaveWritten
	}
	for call := range outer.All {
		stamp(wrote, call.Command, call.Args, call.Route)
	}
}

// stamp leaves out a command's sources, or a BITOP in a loop would keep quiet bitmaps off the replicas.
func stamp(wrote func(hashes []uint64), command *planner.Command, args resp.Args, route planner.Route) {
	switch written := command.WrittenKeys(args, route.Keys); {
	case !command.Write || command.Class == planner.ClassPubSub:
	case command.Script && route.Kind == planner.Planned: // its hold knows the keys
	case len(route.Keys) == 0:
		wrote(nil)
	case command.Script:
		wrote([]uint64{replicas.HashSlot(route.Slot)})
	case len(written) > 0:
		wrote(appendHashes(nil, written))
	}
}
