package pubsub

import (
	"bytes"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/slotmap"
)

// kind is a kind of subscription, as the letter that its commands and messages begin with.
type kind string

const (
	channel kind = ""
	pattern kind = "p"
	sharded kind = "s"
)

// topic is one subscription.
type topic struct {
	kind kind
	name string
}

// command gives SUBSCRIBE or UNSUBSCRIBE for the topic.
func (t topic) command(verb string) resp.Args { return resp.Command(string(t.kind)+verb, t.name) }

// eventPrefixes begin the channels of keyspace events, which a node tells only its own subscribers of.
var eventPrefixes = []string{"__keyspace@", "__keyevent@", "__subkeyspace", "__subkeyevent@"}

func isEvent(name string) bool {
	return slices.ContainsFunc(eventPrefixes, func(prefix string) bool { return strings.HasPrefix(name, prefix) })
}

// mayGetEvents errs on the side of yes.
func (t topic) mayGetEvents() bool {
	wild := strings.IndexAny(t.name, `*?[\`)
	if t.kind != pattern || wild < 0 {
		return t.kind != sharded && isEvent(t.name)
	}
	literal := t.name[:wild]
	return isEvent(literal) || slices.ContainsFunc(eventPrefixes, func(prefix string) bool { return strings.HasPrefix(prefix, literal) })
}

// aboutTemporaryKey looks for the key in both places where an event may have it.
func aboutTemporaryKey(name string, payload []byte) bool {
	inName, inPayload := strings.IndexByte(name, '{'), bytes.IndexByte(payload, '{')
	return inName >= 0 && slotmap.Reserved(name[inName:]) || inPayload >= 0 && slotmap.Reserved(payload[inPayload:])
}

// slot is the one whose primary has the topic's messages, apart from keyspace events.
func (t topic) slot() int {
	if t.kind == sharded {
		return slotmap.Slot(t.name)
	}
	return planner.PublishSlot
}

func home(m *slotmap.Map) string { return m.Primary(planner.PublishSlot) }

// nodes gives the addresses on which the topic belongs, and for each whether it owns slots. "" is an owner that is
// missing.
func (t topic) nodes(m *slotmap.Map) map[string]bool {
	nodes := map[string]bool{m.Primary(t.slot()): true}
	if t.mayGetEvents() {
		for _, shard := range m.All() {
			if owner := len(shard.Ranges) > 0; owner || !shard.Primary.Failing {
				nodes[shard.Primary.Addr] = owner
			}
		}
	}
	return nodes
}
