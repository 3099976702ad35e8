package planner

// Class groups commands by what the proxy promises about them. A command of
// any class whose keys share a slot behaves exactly as on one Redis.
type Class uint8

const (
	// ClassOneSlot needs its keys, usually one, in one slot.
	ClassOneSlot Class = iota
	// ClassGather reads many slots, and writes one or none.
	ClassGather
	// ClassIndependent treats each key on its own, and is split by slot.
	ClassIndependent
	// ClassWait takes from the first of many keys that has something.
	ClassWait
	// ClassAllOrNothing writes all of several slots, or none.
	ClassAllOrNothing
	// ClassScript runs a script: on its node if it stays in one slot, and otherwise in the proxy.
	ClassScript
	// ClassKeyspace goes to every shard.
	ClassKeyspace
	// ClassTransaction is MULTI and its kin.
	ClassTransaction
	// ClassPubSub publishes or subscribes.
	ClassPubSub
	// ClassConnection is about the proxy's own clients.
	ClassConnection
	// ClassServer has no keys, and one node or the proxy answers it.
	ClassServer
	// ClassRefused is never run.
	ClassRefused

	// ClassCount is the number of classes.
	ClassCount = iota
)

// String returns the class's name as a metric's label.
func (c Class) String() string {
	return [ClassCount]string{
		"one_slot", "gather", "independent", "wait", "all_or_nothing", "script",
		"keyspace", "transaction", "pubsub", "connection", "server", "refused",
	}[c]
}
