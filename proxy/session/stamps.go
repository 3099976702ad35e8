package session

import (
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

// stamp tells the router of a write, so that no replica serves its keys before it has it.
func (r *request) stamp(wrote func(hashes []uint64)) {
	host := r.session.host
	if !r.write || !host.Router.Policy().UsesReplicas() {
		return
	}
	switch {
	case r.command.Class == planner.ClassPubSub:
	case r.opaque && r.slot != planner.NoSlot:
		wrote([]uint64{replicas.HashSlot(r.slot)})
	case r.command.Class == planner.ClassGather:
		stampDestinations(r.command, reframe(&host.reframer, r.wire).Args, wrote)
	default:
		wrote(r.keyHashes())
	}
}

// stampCall tells the router of what a handler may have written.
func stampCall(router *replicas.Router, call *client.Call, err error) {
	if !router.Policy().UsesReplicas() {
		return
	}
	wrote := router.Wrote
	if nodes.MayHaveRun(err) {
		wrote = router.MayHaveWritten
	}
	for _, c := range append([]*client.Call{call}, call.Queued...) {
		switch {
		case !c.Command.Write || c.Command.Class == planner.ClassPubSub:
		case c.Command.Script && c.Route.Slot != planner.NoSlot:
			wrote([]uint64{replicas.HashSlot(c.Route.Slot)})
		case c.Command.Class == planner.ClassGather:
			stampDestinations(c.Command, c.Args, wrote)
		default:
			wrote(appendHashes(nil, c.Route.Keys))
		}
	}
}

// stampDestinations leaves out the sources, or a BITOP in a loop would keep quiet bitmaps off the replicas.
func stampDestinations(command *planner.Command, args [][]byte, wrote func(hashes []uint64)) {
	for _, key := range command.Keys(args) {
		if key.Written {
			wrote([]uint64{replicas.Hash(args[key.Position])})
		}
	}
}
