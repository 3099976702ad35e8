package executor

import (
	"context"
	_ "embed"
	"errors"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

// A transfer moves a value between slots exactly once, whoever dies or stalls on the way:
//
//  1. open writes it into a journal, and then issues a ticket in each of the two slots;
//  2. park spends the source's ticket, and moves the value to a temporary key beside the source;
//  3. deliver copies it into the destination, and stamps the ticket there as a receipt;
//  4. settle drops the parked value if there is a receipt, or else puts it back;
//  5. close removes the receipt, and then the journal's entry.
//
// Each step is atomic and may be repeated, and one that comes late finds no ticket and does nothing. So any proxy may
// take over a transfer that it finds in a journal, and no clocks need agree.
type transfer struct {
	cluster *nodes.Cluster
	grow    func(int) error
	move    planner.Move
	// parked and parkTicket are in the source's slot, and receipt in the destination's.
	parked, parkTicket, receipt []byte
	opened                      time.Time
}

// ticketLife bounds a ticket that was issued after its transfer had been closed. One that expires unused only makes
// a recovery undo the move rather than finish it.
const ticketLife = time.Hour

var (
	//go:embed park.lua
	parkScript []byte
	//go:embed deliver.lua
	deliverScript []byte
	//go:embed cancel.lua
	cancelScript []byte
	//go:embed unpark.lua
	unparkScript []byte
)

var errStuck = errors.New("the destination refuses the parked value, and the source has been replaced")

func newTransfer(c *nodes.Cluster, move planner.Move, grow func(int) error) *transfer {
	from, to := slotmap.Slot(move.Source), slotmap.Slot(move.Destination)
	return &transfer{
		cluster: c, grow: grow, move: move,
		parked: []byte(scratch.Key(from)), parkTicket: []byte(scratch.Key(from)), receipt: []byte(scratch.Key(to)),
	}
}

// step makes a request that is sent again if its outcome is unknown.
func (t *transfer) step(key []byte, words ...any) nodes.Request {
	return nodes.Request{Slot: slotmap.Slot(key), Login: nodes.Own(resp.RESP2), Args: resp.Command(words...)}
}

// do turns an error reply into an error.
func (t *transfer) do(ctx context.Context, request nodes.Request) (resp.Value, error) {
	reply, err := t.cluster.Do(ctx, request)
	if err != nil {
		return nil, err
	}
	return reply, reply.Err()
}

func (t *transfer) doBoth(ctx context.Context, a, b nodes.Request) error {
	for _, result := range t.cluster.DoAll(ctx, []nodes.Request{a, b}) {
		if result.Err != nil {
			return result.Err
		}
		if err := result.Reply.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (t *transfer) journal() []byte { return journalOf(slotmap.Slot(t.move.Source)) }

func (t *transfer) open(ctx context.Context) error {
	t.opened = time.Now()
	entry := resp.AppendCommand(nil, resp.Command(t.parkTicket, t.receipt, t.move.Between(t.move.Source, t.move.Destination)))
	if _, err := t.do(ctx, t.step(t.journal(), "HSET", t.journal(), t.parked, entry)); err != nil {
		return err
	}
	life := ticketLife.Milliseconds()
	return t.doBoth(ctx,
		t.step(t.parkTicket, "SET", t.parkTicket, "open", "NX", "PX", life),
		t.step(t.receipt, "SET", t.receipt, "open", "NX", "PX", life))
}

// park returns Redis's reply to taking the value out, and the value. That is empty if there was nothing to take.
func (t *transfer) park(ctx context.Context) (resp.Value, dump, error) {
	request := t.dumpRequest()
	request.Write = true
	take := resp.Command("EVAL", parkScript, 3, t.parkTicket, t.move.Source, t.parked, t.move.Between(t.move.Source, t.parked))
	request.Multi = append([][][]byte{take}, request.Multi...)
	reply, err := t.do(ctx, request)
	if err != nil {
		return nil, dump{}, err
	}
	replies := reply.Elems()
	return replies[0], readDump(replies[1:]), firstError([][]resp.Value{replies[1:]}).Err()
}

func (t *transfer) dumpRequest() nodes.Request {
	return nodes.Request{
		Slot: slotmap.Slot(t.parked), Login: nodes.Own(resp.RESP2), Grow: t.grow,
		Multi: [][][]byte{resp.Command("DUMP", t.parked), resp.Command("PEXPIRETIME", t.parked)},
	}
}

// delivery is final: the value has reached the destination, or it never will.
type delivery struct {
	delivered bool
	// refusal is Redis's reply, if the destination has just turned the value down.
	refusal resp.Value
}

func (t *transfer) deliver(ctx context.Context, move planner.Move, value dump) (delivery, error) {
	if err := checkImport(t.cluster, move.Verb, len(value.payload)); err != nil {
		return delivery{}, err
	}
	copied := []byte(scratch.Key(slotmap.Slot(t.receipt)))
	reply, err := t.do(ctx, t.step(t.receipt, "EVAL", deliverScript, 3, t.receipt, copied, move.Destination,
		value.args(), move.Between(copied, move.Destination)))
	if refusal := reply.Elems(); len(refusal) > 0 {
		return delivery{refusal: refusal[0]}, nil
	}
	return delivery{delivered: reply.Int() == 1}, err
}

// cancel prevents the delivery, unless it has been made.
func (t *transfer) cancel(ctx context.Context) (delivery, error) {
	reply, err := t.do(ctx, t.step(t.receipt, "EVAL", cancelScript, 1, t.receipt))
	return delivery{delivered: reply.Int() == 1}, err
}

// settle ends a transfer whose delivery is final, and reports whether it put the value back.
func (t *transfer) settle(ctx context.Context, delivered bool) (putBack bool, err error) {
	if delivered {
		_, err = t.do(ctx, t.step(t.parked, "UNLINK", t.parked))
	} else {
		putBack, err = t.unpark(ctx)
	}
	if err == nil {
		_ = t.close(ctx) // what is left, Recover removes
	}
	return putBack, err
}

func (t *transfer) unpark(ctx context.Context) (putBack bool, err error) {
	// Commands with one key go first, since they also work in a slot that is half migrated.
	if _, err := t.do(ctx, t.step(t.parkTicket, "UNLINK", t.parkTicket)); err != nil {
		return false, err
	}
	if exists, err := t.do(ctx, t.step(t.parked, "EXISTS", t.parked)); err != nil || exists.Int() == 0 {
		return false, err
	}
	left, err := t.do(ctx, t.step(t.parked, "EVAL", unparkScript, 2, t.parked, t.move.Source, t.move.Back(t.parked)))
	if err == nil && left.Int() == 1 {
		err = errStuck
	}
	return err == nil, err
}

func (t *transfer) close(ctx context.Context) error {
	err := t.doBoth(ctx, t.step(t.parkTicket, "UNLINK", t.parkTicket), t.step(t.receipt, "UNLINK", t.receipt))
	if err == nil {
		_, err = t.do(ctx, t.step(t.journal(), "HDEL", t.journal(), t.parked))
	}
	return err
}
