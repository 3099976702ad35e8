package ids

import (
	"cmp"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
)

const (
	// scriptBatch is the most members in one script, which keeps its node from others for a millisecond or two.
	scriptBatch = 500
	// fewMembers are looked for by plain commands first, which is quicker if they are known.
	fewMembers = 8
	// loopMembers is the most that are worked on on the event loop.
	loopMembers = 256
	// memberCost is about what a command holds for each member, beyond its bytes.
	memberCost = 256
	// leastPatience is how long a command waits for a node before it gives its keys up for a moment.
	leastPatience = 500 * time.Millisecond

	// unknown is the offset of a member that has none.
	unknown = -1
)

var (
	//go:embed partition.lua
	source []byte
	script = engine.NewNodeScript(source)

	hget = []byte("HGET")
	// bucketNames saves spelling a number for each member.
	bucketNames = func() (names [buckets][]byte) {
		for i := range names {
			names[i] = strconv.AppendInt(nil, int64(i), 10)
		}
		return names
	}()

	errUnsettled = errors.New("the dictionary keeps changing")
)

// dictionary is one command's use of a dictionary.
type dictionary struct {
	*txn.Attempt
	layout
}

// compute calls f, which works on so many members. It does so on a goroutine if that is long.
func (d dictionary) compute(members int, f func()) error {
	return d.WorkIf(members > loopMembers, func() error {
		f()
		return nil
	})
}

// send is Send that does not keep the command's bitmap from others while one of the dictionary's shards is silent. No
// request counts as a write, since each may be sent again.
func (d dictionary) send(requests ...nodes.Request) []nodes.Result {
	if d.Patience == 0 && d.MayRestart {
		d.Patience = max(leastPatience, d.Timeout()-d.Deadline.Sub(d.Now()))
		defer func() { d.Patience = 0 }()
	}
	return d.Send(requests...)
}

func (d dictionary) request(partition int, args resp.Args) nodes.Request {
	return nodes.Request{Target: nodes.Slot(d.slot(partition)), Login: d.Own(), Args: args}
}

func (d dictionary) lost() error {
	return resp.Error(fmt.Sprintf("ERR the dictionary %s has lost a part, as to eviction; restore it from a backup, "+
		"or BITSPAN.DROPIDS it and make its bitmaps again", planner.Show(d.name)))
}

// offsets gives the members' offsets. It makes those that are missing if add is set.
func (d dictionary) offsets(members [][]byte, add bool) ([]int64, error) {
	if err := d.Memory.Grow(len(members) * memberCost); err != nil {
		return nil, err
	}
	offsets := make([]int64, len(members))
	if len(members) <= fewMembers {
		if found, err := d.lookUp(members, offsets); found || err != nil {
			return offsets, err
		}
	}
	b := &batch{operation: "find", width: 2}
	if add {
		b.operation = "add"
		// Entries must not be made before the ACL has answered, and this step waits for that.
		if err := d.Await(func(wake func()) { wake() }); err != nil {
			return nil, err
		}
	}
	err := d.compute(len(members), func() {
		for i, member := range members {
			stored := encode(member)
			partition, bucket := place(stored)
			offsets[i] = unknown
			b.queues[partition].push(i, bucketNames[bucket], stored)
		}
	})
	if err != nil {
		return nil, err
	}
	_, err = d.run(b, func(i, partition int, number resp.Value) {
		if n := number.Int(); n >= 0 {
			offsets[i] = n*partitions + int64(partition)
		}
	})
	return offsets, err
}

// lookUp reports whether it has found all the members. An entry that exists is right, whatever else has been lost, since
// no dictionary is made while a bucket of an earlier one is left.
func (d dictionary) lookUp(members [][]byte, offsets []int64) (found bool, err error) {
	requests := make([]nodes.Request, len(members))
	for i, member := range members {
		stored := encode(member)
		partition, bucket := place(stored)
		offsets[i] = int64(partition)
		requests[i] = d.request(partition, resp.Args{hget, d.key(partition, bucketKey, bucket), stored})
	}
	for i, result := range d.send(requests...) {
		if err := result.Failure(); err != nil || result.Reply.IsNull() {
			return false, err
		}
		offsets[i] += result.Reply.Int() * partitions
	}
	return true, nil
}

// AppendMembers appends an array of the members that have the offsets, with a null for one that has none. It is for a
// plan that Consults the dictionary.
func AppendMembers(reply []byte, a *txn.Attempt, name []byte, offsets []int64) ([]byte, error) {
	d, b := dictionary{a, newLayout(name)}, &batch{operation: "members", width: 1}
	if err := d.Memory.Grow(len(offsets) * memberCost); err != nil {
		return nil, err
	}
	err := d.compute(len(offsets), func() {
		for i, offset := range offsets {
			b.queues[offset%partitions].push(i, strconv.AppendInt(nil, offset/partitions, 10))
		}
	})
	if err != nil {
		return nil, err
	}
	members := make([]resp.Value, len(offsets))
	if exists, err := d.run(b, func(i, _ int, member resp.Value) { members[i] = member }); err != nil {
		return nil, err
	} else if !exists {
		return nil, resp.Error("ERR no such dictionary: " + planner.Show(name))
	}
	err = d.compute(len(offsets), func() {
		reply = resp.AppendArray(reply, len(members))
		for _, member := range members {
			if member.IsNull() {
				reply = d.Caller.Proto.AppendNull(reply)
			} else {
				reply = resp.AppendBulk(reply, decode(member.Bytes()))
			}
		}
	})
	return reply, err
}

// batch is one operation of the script, for some items in each partition.
type batch struct {
	operation string
	// width is the number of arguments for each item.
	width  int
	queues [partitions]queue
}

type queue struct {
	items []int
	args  resp.Args
	// node is a new primary, and floor where it has to count on from.
	node  string
	floor int64
}

func (q *queue) push(item int, args ...[]byte) {
	q.items, q.args = append(q.items, item), append(q.args, args...)
}

// call is the request for an operation of partition.lua.
func (d dictionary) call(partition int, operation string, number int64, node string, items resp.Args) nodes.Request {
	head := d.key(partition, headKey, 0)
	return d.request(partition, resp.Command("EVALSHA", script.SHA, 1, head, operation, d.prefix(partition), d.name, number, node, items))
}

// evaluate runs calls side by side. None of the replies is an error.
func (d dictionary) evaluate(calls []nodes.Request) ([]resp.Value, error) {
	replies := make([]resp.Value, len(calls))
	for i, result := range script.Send(d.send, calls...) {
		if strings.HasSuffix(result.Reply.Text(), "LOST") && result.Reply.Err() != nil {
			return nil, d.lost()
		} else if err := result.Failure(); err != nil {
			return nil, err
		}
		replies[i] = result.Reply
	}
	return replies, nil
}

// everywhere runs an operation on every partition.
func (d dictionary) everywhere(operation string, number int64) ([]resp.Value, error) {
	calls := make([]nodes.Request, partitions)
	for partition := range calls {
		calls[partition] = d.call(partition, operation, number, "", nil)
	}
	return d.evaluate(calls)
}

// run gives take the reply for each item of a batch. It reports false if the batch only reads, and there is no dictionary.
func (d dictionary) run(b *batch, take func(item, partition int, reply resp.Value)) (exists bool, err error) {
	for fruitless := 0; ; {
		var calls []nodes.Request
		items := 0
		for partition := range b.queues {
			if q := &b.queues[partition]; len(q.items) > 0 {
				n := min(len(q.items), scriptBatch)
				calls, items = append(calls, d.call(partition, b.operation, q.floor, q.node, q.args[:n*b.width])), items+n
			}
		}
		if calls == nil {
			return true, nil
		}
		replies, err := d.evaluate(calls)
		if err != nil {
			return false, err
		}
		var o obstacles
		err = d.compute(items, func() {
			for i, reply := range replies {
				partition := calls[i].Target.Slot / slotsEach
				q := &b.queues[partition]
				if reply.Kind() == resp.Simple {
					o.note(reply.Text(), q)
					continue
				}
				answers := reply.Elems()
				for n, answer := range answers {
					take(q.items[n], partition, answer)
				}
				q.items, q.args, fruitless = q.items[len(answers):], q.args[len(answers)*b.width:], 0
			}
		})
		if err != nil {
			return false, err
		}
		if o.ceiling == 0 && o.moved == nil {
			continue
		}
		// Three rounds without an answer are normal: a partition can lack its head, then its floor, and then its ceiling.
		fruitless++
		if fruitless > 3 && d.Late() {
			return false, nodes.TimedOut(planner.NoSlot, errUnsettled)
		}
		if exists, err := d.overcome(o, b.operation == "add"); !exists || err != nil {
			return false, err
		}
	}
}

// obstacles is what some partitions need before they can answer. They say so with a status reply.
type obstacles struct {
	// ceiling is the least that is needed, and moved has the queues of partitions with a new primary.
	ceiling int64
	moved   []*queue
}

func (o *obstacles) note(status string, q *queue) {
	switch word, detail, _ := strings.Cut(status, " "); word {
	case "NEWNODE":
		q.node, o.moved = detail, append(o.moved, q)
	case "FULL":
		need, _ := strconv.ParseInt(detail, 10, 64)
		o.ceiling = max(o.ceiling, need)
	default: // NOHEAD
		o.ceiling = max(o.ceiling, int64(min(len(q.items), scriptBatch)))
	}
}

// overcome gives the partitions what they need, and makes the dictionary if there is none and add is set.
func (d dictionary) overcome(o obstacles, add bool) (exists bool, err error) {
	state, err := d.readHeads()
	if err == nil && state.open && state.missing {
		// The heads were not read at one instant. All had been made before the first was given a ceiling.
		if state, err = d.readHeads(); err == nil && state.open && state.missing {
			err = d.lost()
		}
	}
	if err != nil || !add {
		return state.open, err
	}
	for _, q := range o.moved {
		q.floor = state.reserved
	}
	if o.ceiling == 0 {
		return true, nil
	}
	// A new primary skips what is reserved and unused, so that is kept small.
	ceiling, first := (o.ceiling/chunk+1)*chunk, "reserve"
	if !state.open {
		first = "create"
	}
	replies, err := d.everywhere(first, ceiling)
	if err != nil || slices.ContainsFunc(replies, func(reply resp.Value) bool { return reply.Kind() == resp.Simple }) {
		return true, err
	}
	_, err = d.everywhere("allow", ceiling)
	return true, err
}

// heads is what the partitions' heads say together.
type heads struct {
	// open says that one has a ceiling, so that the dictionary exists.
	open, missing bool
	reserved      int64
}

func (d dictionary) readHeads() (h heads, err error) {
	requests := make([]nodes.Request, partitions)
	for partition := range requests {
		requests[partition] = d.request(partition, resp.Command("HMGET", d.key(partition, headKey, 0), "reserved", "ceiling"))
	}
	for _, result := range d.send(requests...) {
		if err = cmp.Or(err, result.Failure()); err == nil {
			fields := result.Reply.Elems()
			h = heads{open: h.open || fields[1].Int() > 0, missing: h.missing || fields[0].IsNull(), reserved: max(h.reserved, fields[0].Int())}
		}
	}
	return h, err
}
