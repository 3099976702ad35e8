package faults

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/bitspan/bitspan/e2e/harness"
)

// Each key of a history is a 32-bit register. A write that is lost, doubled or
// applied late leaves a value that no order of the operations explains.
type (
	operation struct {
		key   string
		kind  operationKind
		value uint32
	}
	operationKind int
	// result is what an operation saw, if it saw anything.
	result struct {
		value uint32
		known bool
	}
)

const (
	read operationKind = iota
	write
	increment
	incrementInTransaction
	flip // a cross-slot BITOP with the register among its sources
	operationKinds
)

const (
	maskKey = "mask"
	mask    = 0x5a5a5a5a
)

func registerBytes(value uint32) []byte { return binary.BigEndian.AppendUint32(nil, value) }

func randomOperation(random *rand.Rand, keys []string) operation {
	return operation{keys[random.IntN(len(keys))], operationKind(random.IntN(int(operationKinds))), random.Uint32()}
}

// commands ends with the one whose reply is the operation's.
func (o operation) commands() []harness.Command {
	add := harness.Command{"BITFIELD", o.key, "INCRBY", "u32", 0, 1}
	switch o.kind {
	case read:
		return []harness.Command{{"BITFIELD_RO", o.key, "GET", "u32", 0}}
	case write:
		return []harness.Command{{"SET", o.key, registerBytes(o.value)}}
	case increment:
		return []harness.Command{add}
	case incrementInTransaction:
		return []harness.Command{{"MULTI"}, add, {"EXEC"}}
	default:
		return []harness.Command{{"BITOP", "XOR", o.key, o.key, maskKey}}
	}
}

var registers = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byKey := map[string][]porcupine.Operation{}
		for _, entry := range history {
			key := entry.Input.(operation).key
			byKey[key] = append(byKey[key], entry)
		}
		for _, part := range byKey {
			parts = append(parts, part)
		}
		return parts
	},
	Init: func() any { return uint32(0) },
	Step: func(state, input, output any) (bool, any) {
		value, o, saw := state.(uint32), input.(operation), output.(result)
		switch o.kind {
		case write:
			value = o.value
		case increment, incrementInTransaction:
			value++
		case flip:
			value ^= mask
		}
		return !saw.known || saw.value == value, value
	},
}

// history is what one client did and saw.
type history struct {
	began           time.Time
	entries         []porcupine.Operation
	unknown, failed int
}

// run pipelines the operations, and records them.
func (h *history) run(client *harness.Client, operations ...operation) error {
	var commands []harness.Command
	for _, o := range operations {
		commands = append(commands, o.commands()...)
	}
	called := time.Since(h.began).Nanoseconds()
	if err := client.TrySendRaw(harness.Encode(commands...)); err != nil {
		return err
	}
	for _, o := range operations {
		var reply harness.Reply
		for range o.commands() {
			var err error
			if reply, err = client.TryReceive(); err != nil {
				return err
			}
		}
		if err := h.record(o, reply, called); err != nil {
			return err
		}
	}
	return nil
}

func (h *history) record(o operation, reply harness.Reply, called int64) error {
	entry := porcupine.Operation{Input: o, Output: result{}, Call: called, Return: time.Since(h.began).Nanoseconds()}
	switch {
	case outcomeUnknown(reply):
		// It may take effect at any later time, and "after everything" means never.
		entry.Return = math.MaxInt64
		h.unknown++
	case reply.HasError("ERR") && (strings.Contains(reply.Text(), "not run") || strings.Contains(reply.Text(), "nothing was changed")):
		h.failed++
		return nil
	case o.kind == write && reply == harness.OK, o.kind == flip && reply == harness.Int(4):
	case len(reply.Elems()) == 1:
		for len(reply.Elems()) == 1 {
			reply = reply.Elems()[0]
		}
		entry.Output = result{uint32(reply.Int()), true}
	default:
		return fmt.Errorf("%v: got %v", o.commands(), reply)
	}
	h.entries = append(h.entries, entry)
	return nil
}
