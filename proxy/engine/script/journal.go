package script

import (
	"bytes"
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/cespare/xxhash/v2"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/lua"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

//go:embed write.lua
var writeSource []byte

var writeScript = engine.NewNodeScript(writeSource)

// The fields of a journal's key. A write's replies are under the number of its command.
const (
	entryPrefix = "entry "
	// endField is for the messages that are sent at the script's end.
	endField = "end"
)

// replyCost is about what a reply takes while it waits for a write, beyond its bytes.
const replyCost = 48

var errLost = errors.New("a part of its journal is lost, as after a primary's crash")

// journal is a script's replies so far, kept on the nodes so that it can be replayed. It is a hash in each slot that the
// script has written: only there can a write and its reply be stored in one step.
type journal struct {
	run   *txn.Attempt
	state *state
	// login is for the journal's keys, which are in the database that the script has started in.
	login link.Login

	// next is the entry that goes with the next write. size counts its bytes, up to most.
	next       entry
	size, most int
	// unneeded says that the script cannot write, and overflowed that it no longer may.
	unneeded, overflowed bool
	// charged is what the plan's memory has of size.
	charged int
	// listed has the slots that the script has touched. It is true for those that a stored entry names: recovery looks
	// only there.
	listed map[int]bool
	// written has the slots that have a key of the journal.
	written map[int]bool

	// replay has the replies that a resumed script has yet to get again, and replayReads those for the plan that follows.
	replay, replayReads [][]byte
}

func (j *journal) key(slot int) string { return scratch.Shared(slot, "journal:"+j.state.id) }

// field names the command that is under way.
func (j *journal) field() string { return strconv.Itoa(j.next.first + len(j.next.replies)) }

// touch notes keys that the script may write. That saves a round when it does.
func (j *journal) touch(keys [][]byte) {
	for _, key := range keys {
		j.touchSlot(slotmap.Slot(key))
	}
}

func (j *journal) touchSlot(slot int) {
	if _, known := j.listed[slot]; !known {
		j.listed[slot], j.next.slots = false, append(j.next.slots, slot)
	}
}

// replayed gives the next command's reply, or nil if the command has to run.
func (j *journal) replayed() (reply resp.Value) {
	if len(j.replay) > 0 {
		reply, j.replay = j.replay[0], j.replay[1:]
	}
	return reply
}

// record takes the reply of a command that has run.
func (j *journal) record(reply []byte) {
	j.next.reads, j.replayReads = nil, nil
	if j.unneeded || j.overflowed {
		return
	}
	j.next.replies, j.size = append(j.next.replies, reply), j.size+len(reply)+replyCost
	j.run.Memory.Shrink(j.charged)
	j.charged = j.size
	// Too much is an error only at the next write, since a script that writes no more needs none of it.
	if j.size > j.most || j.run.Memory.Grow(j.size) != nil {
		j.overflowed, j.next.replies, j.charged = true, nil, 0
	}
}

// recordReads gives the [engine.Run.Through] for the plan of a write. A replay has to work out the same effect although
// a part of that may have run, so its reads get the recorded replies. With onlyNumbers, only integers are recorded.
func (j *journal) recordReads(onlyNumbers bool) func([]nodes.Request) []nodes.Result {
	// A read is stored after the hash of its request, since a plan need not ask in the same order each time.
	const hashSize = 8
	recorded := map[string][]resp.Value{}
	for _, read := range j.replayReads {
		if len(read) > hashSize {
			recorded[string(read[:hashSize])] = append(recorded[string(read[:hashSize])], read[hashSize:])
		}
	}
	return func(requests []nodes.Request) []nodes.Result {
		var (
			results, hashes = make([]nodes.Result, len(requests)), make([][]byte, len(requests))
			live            []nodes.Request
		)
		for i, r := range requests {
			if r.Stream == nil && r.Visit == nil && r.Private == nil && !r.Write {
				hashes[i] = hashOf(slices.Concat([]resp.Args{r.Args}, r.Multi, r.Pipeline))
			}
			if replies := recorded[string(hashes[i])]; len(replies) > 0 {
				results[i].Reply, recorded[string(hashes[i])] = replies[0], replies[1:]
			} else {
				live = append(live, r)
			}
		}
		answers := j.run.Send(live...)
		for i := range results {
			if results[i].Reply == nil {
				results[i], answers = answers[0], answers[1:]
			}
			if reply := results[i].Reply; hashes[i] != nil && len(reply) > 0 && (!onlyNumbers || reply.Kind() == resp.Integer) {
				j.next.reads = append(j.next.reads, append(hashes[i], reply...))
			}
		}
		return results
	}
}

func hashOf(commands []resp.Args) []byte {
	hash := xxhash.New()
	for _, args := range commands {
		for _, arg := range args {
			_, _ = hash.Write(arg)
			_, _ = hash.WriteString(" ")
		}
	}
	return hash.Sum(nil)
}

// take gives the next entry, which has to be stored before any other, and starts a new one.
func (j *journal) take() ([]byte, error) {
	if j.overflowed {
		return nil, fmt.Errorf("%w: the replies since its last write do not fit in %s, and have to be kept for the next; "+
			"read less in one call, or give its keys one {tag} so that it runs on a node", lua.ErrMemoryLimit, planner.Size(int64(j.most)))
	}
	taken := j.next
	for _, slot := range taken.slots {
		j.listed[slot] = true
	}
	j.next, j.size = entry{serial: taken.serial + 1, first: taken.first + len(taken.replies), reads: taken.reads}, 0
	return taken.encode(), nil
}

// decide makes the script the rest of its transaction, with the entries so far.
func (j *journal) decide(atMaxmemory bool) error {
	j.touchSlot(j.run.Home())
	slots := j.next.slots
	encoded, err := j.take()
	if err != nil {
		return err
	}
	before := j.state.entries
	j.state.entries = append(before, encoded)
	if err := j.run.Decide(slots, atMaxmemory); err != nil {
		j.state.entries = before
		return undecidedError{err}
	}
	return nil
}

// write runs a command's parts, unless the journal has their replies under that field.
func (j *journal) write(field string, parts []hold.Part, login link.Login) ([][]resp.Value, error) {
	listed, serial := j.listed[parts[0].Slot], j.next.serial
	encoded, err := j.take()
	if err != nil {
		return nil, err
	}
	request := func(part hold.Part, field string, entry []byte) nodes.Request {
		j.written[part.Slot] = true
		// The second key never exists, so a node whose slot is half migrated turns the script down before any of it runs.
		args := resp.Command("EVALSHA", writeScript.SHA, 2, j.key(part.Slot), scratch.Shared(part.Slot, "absent"),
			field, entryPrefix+strconv.Itoa(serial), entry, int(login.Proto), login.DB, j.login.DB)
		for _, command := range part.Commands {
			args = append(append(args, strconv.AppendInt(nil, int64(len(command)), 10)), command...)
		}
		return nodes.Request{Target: nodes.Slot(part.Slot), Login: j.login, Args: args, Write: true}
	}
	// The entry has to be where recovery will find it before anything is written, so only the first part can carry it.
	var first nodes.Request
	carried := 0
	if listed {
		first, carried = request(parts[0], field, encoded), 1
	} else {
		first = request(hold.Part{Slot: j.run.Home()}, "", encoded)
	}
	results := writeScript.Send(j.run.Send, first)
	if err := writeFailure(results[0]); err != nil {
		return nil, err
	}
	var others []nodes.Request
	for _, part := range parts[carried:] {
		others = append(others, request(part, field, nil))
	}
	replies := make([][]resp.Value, len(parts))
	for i, result := range append(results[:carried], writeScript.Send(j.run.Send, others...)...) {
		if err := writeFailure(result); err != nil {
			return nil, err
		}
		// A plan that has read again may have another number of commands than the one that ran. The last one counts.
		stored, want := resp.Value(result.Reply.Bytes()).Elems(), len(parts[i].Commands)
		replies[i] = append(slices.Repeat([]resp.Value{resp.OK}, max(want-len(stored), 0)), stored[max(len(stored)-want, 0):]...)
	}
	return replies, nil
}

// writeFailure is why a node has not run writeScript. The rest of a script has to follow, so most refusals only delay it.
func writeFailure(result nodes.Result) error {
	switch code := result.Reply.Code(); {
	case result.Failure() == nil || result.Err != nil:
		return result.Err
	case code == "ERR" || code == "WRONGTYPE":
		return fmt.Errorf("the script was stopped, because a node cannot run its write: %s", result.Reply.Text())
	default:
		return fmt.Errorf("%w: %s", hold.ErrStalled, result.Reply.Text())
	}
}

// readBack gives all the entries in order, and makes them the state's.
func (j *journal) readBack() ([]entry, error) {
	var (
		bySerial = map[int]entry{}
		seen     = map[int]bool{}
		encoded  = j.state.entries
	)
	for len(encoded) > 0 {
		var requests []nodes.Request
		for _, one := range encoded {
			e, whole := decodeEntry(one)
			if !whole {
				return nil, errLost
			}
			bySerial[e.serial] = e
			for _, slot := range e.slots {
				if !seen[slot] {
					seen[slot], j.listed[slot] = true, true
					requests = append(requests, nodes.Request{Target: nodes.Slot(slot), Login: j.login, Args: resp.Command("HGETALL", j.key(slot))})
				}
			}
		}
		encoded = nil
		for i, result := range j.run.Send(requests...) {
			if err := writeFailure(result); err != nil {
				return nil, err
			}
			for fields := range slices.Chunk(result.Reply.Strings(), 2) {
				j.written[requests[i].Target.Slot] = true
				if bytes.HasPrefix(fields[0], []byte(entryPrefix)) {
					encoded = append(encoded, fields[1])
				}
			}
		}
	}
	entries := slices.SortedFunc(maps.Values(bySerial), func(a, b entry) int { return cmp.Compare(a.serial, b.serial) })
	j.state.entries = make([][]byte, len(entries))
	for i := range entries {
		j.state.entries[i] = entries[i].encode()
	}
	return entries, nil
}

// resume gets ready to replay a script up to the last write that it has begun.
func (j *journal) resume() error {
	entries, err := j.readBack()
	for serial, e := range entries {
		if e.serial != serial || e.first != len(j.replay) {
			return errLost
		}
		j.replay, j.replayReads = append(j.replay, e.replies...), e.reads
	}
	j.next.serial, j.next.first = len(entries), len(j.replay)
	return err
}

// slots gives those of the journal's keys, and first that of the record. There are none before the first write.
func (j *journal) slots() []int {
	if !j.state.begun() {
		return nil
	}
	home := j.run.Home()
	return append([]int{home}, slices.DeleteFunc(slices.Sorted(maps.Keys(j.written)), func(slot int) bool { return slot == home })...)
}

// removal is the parts that remove the journal. They are committed, so that it goes at the instant at which the script
// ceases to be the transaction's rest.
func (j *journal) removal() (parts []hold.Part) {
	for _, slot := range j.slots() {
		parts = append(parts, hold.Part{Slot: slot, Commands: []resp.Args{resp.Command("UNLINK", j.key(slot))}, Write: true})
	}
	return parts
}
