package gather

import (
	"bytes"
	"errors"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

// storeAll gives a command that stores all of a result as it is, and has the keyspace event of the client's.
type storeAll func(destination, result []byte, highScores bool) resp.Args

func storeRange(destination, result []byte, _ bool) resp.Args {
	return resp.Command("ZRANGESTORE", destination, result, 0, -1)
}

func storeList(destination, result []byte, _ bool) resp.Args {
	return resp.Command("SORT", result, "BY", "nosort", "STORE", destination)
}

// A circle that covers the earth finds every score that could be a geohash, and so every distance too. Only places on
// the map's very edge have higher ones.
const everywhere = 50_000

func storeSearch(destination, result []byte, highScores bool) resp.Args {
	if highScores {
		return storeRange(destination, result, highScores)
	}
	return resp.Command("GEOSEARCHSTORE", destination, result, "FROMLONLAT", 0, 0, "BYRADIUS", everywhere, "km")
}

func storeRadius(destination, result []byte, highScores bool) resp.Args {
	if highScores {
		return storeRange(destination, result, highScores)
	}
	return resp.Command("GEORADIUS", result, 0, 0, everywhere, "km", "STORE", destination)
}

// besideSource plans a command with one source. It runs in that source's slot, and only its result is carried.
func besideSource(store storeAll) txn.Planner {
	return func(call *client.Call) txn.Plan {
		if len(call.Args) > MaxArgs {
			return tooLong(call)
		}
		p := newImporting(call)
		p.replaces = true
		plan := p.planBeside(store)
		plan.Apart = func() txn.Plan { return p.planBeside(nil) }
		return plan
	}
}

// planBeside has no store if the destination's slot takes no temporary key.
func (p importing) planBeside(store storeAll) txn.Plan {
	source := p.call.Route.Keys[:1]
	if bytes.Equal(source[0], p.destination) {
		source = p.call.Route.Keys[1:]
	}
	return txn.Plan{Reads: source, Prepare: func(a *txn.Attempt) (txn.Effect, error) {
		result, err := p.export(a, slotmap.Slot(source[0]))
		if errors.Is(err, nodes.ErrKeysApart) { // the source's slot takes no temporary key
			result, err = p.export(a, farFrom(source[0]))
		}
		if err != nil || store == nil {
			return txn.OwnFailure(result.restore(p.destination), err)
		}
		slot := slotmap.Slot(p.destination)
		arrived := copied{name: []byte(scratch.Key(slot)), dump: result.dump}
		command := store(p.destination, arrived.name, result.highScores)
		return writing(slot, result.reply, importScript([]copied{arrived}, 0, [][]byte{p.destination}, command)), nil
	}}
}
