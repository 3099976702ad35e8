package blocking

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/slotmap"
)

func seconds(arg []byte) (time.Duration, error) {
	timeout, refusal := planner.Seconds(arg)
	if refusal != "" {
		return 0, resp.Error(refusal)
	}
	return timeout, nil
}

func planPop(a attempt) (wait, error) {
	args, keys, name := a.call.Args, a.call.Route.Keys, a.call.Command.Name
	w := wait{keys: keys, rivals: "list", blocks: true}
	if strings.HasPrefix(name, "bz") {
		w.rivals = "zset"
	}
	timeout, before, after := args[len(args)-1], args[:1], args[len(args)-1:]
	if strings.HasSuffix(name, "mpop") {
		if count, _ := resp.ParseInt(args[2]); count <= 0 {
			return w, resp.Error("ERR numkeys should be greater than 0")
		}
		timeout, before, after = args[1], resp.Command(args[:2], 1), args[3+len(keys):]
	}
	var err error
	if w.timeout, err = seconds(timeout); err != nil {
		return w, err
	}

	firstOf := func(indexes []int, blocked bool) (resp.Value, error) {
		for _, i := range indexes {
			reply, err := a.once(slotmap.Slot(keys[i]), resp.Command(before, keys[i], after), false)
			// A key that gets another type fails a new command, and not one that waits already.
			if err != nil || !reply.IsNull() && (!blocked || !wrongType(reply)) {
				return reply, err
			}
		}
		return a.call.Login.Proto.AppendNullArray(nil), nil
	}
	w.first = func() (resp.Value, error) {
		if !a.call.Route.CrossSlot() {
			if reply, err := a.once(a.call.Route.Slot, args, true); !errors.Is(err, nodes.ErrKeysApart) {
				return reply, err
			}
		}
		return firstOf(upTo(len(keys)), false)
	}
	w.again = func(indexes []int) (resp.Value, error) { return firstOf(indexes, true) }
	return w, nil
}

func planMove(a attempt) (wait, error) {
	args := a.call.Args
	w := wait{keys: args[1:2], rivals: "list", blocks: true}
	w.first = func() (resp.Value, error) {
		switch {
		case !a.call.Route.CrossSlot():
			return a.once(a.call.Route.Slot, args, false)
		case a.waiting.Err() != nil:
			return nil, context.Cause(a.waiting)
		}
		return a.move(a.run, a.call)
	}
	w.again = func([]int) (resp.Value, error) {
		// A move would fail on a source of another type, and could not even look at one in a migrating slot.
		kind, err := a.once(slotmap.Slot(args[1]), resp.Command("TYPE", args[1]), false)
		if err != nil || kind.Text() != "list" {
			return a.call.Login.Proto.AppendNull(nil), err
		}
		return w.first()
	}
	var err error
	w.timeout, err = seconds(args[len(args)-1])
	return w, err
}
