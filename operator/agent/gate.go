package agent

import (
	"context"
	"time"

	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
)

// awaitGate returns when the server may start.
func (a *agent) awaitGate(ctx context.Context) error {
	saved, err := a.readTable()
	if err != nil {
		return err
	}
	me := step.Start{ID: saved.id, Slots: saved.Slots, IP: a.IP, Shard: a.Shard, Files: a.files()}
	replicas := 0
	for _, peer := range saved.Peers {
		if peer.PrimaryID == saved.id {
			replicas++
		}
	}
	a.showGate(me, "looking at the other nodes")
	said := ""
	for began := time.Now(); ; {
		settings, _, err := a.readSettings()
		if err != nil {
			return err
		}
		me.Replicas = min(replicas, max(settings.Replicas, settings.Surplus[a.Shard]))
		peers, lookupErr := a.findPeers(ctx, saved.Node)
		me.Waited = time.Since(began)
		next := step.Gate(me, peers)
		if next.Kind == step.Done && lookupErr != nil && saved.id == "" && me.Waited < step.ElectionTime {
			next = step.Step{Kind: step.Wait, Message: lookupErr.Error()}
		}
		if next.Kind == step.Done && ctx.Err() == nil {
			if len(next.Slots) > 0 {
				a.Logger.Warn("starting empty: no file and no replica has the data", "slots", next.Slots.String())
				a.update(func(r *node.Report) { r.EmptiedAt = time.Now() })
			}
			return a.readdress(saved, peers)
		}
		a.showGate(me, next.Message)
		a.take(ctx, next, &said)
		if !pause(ctx, checkInterval) {
			return ctx.Err()
		}
	}
}

func (a *agent) showGate(me step.Start, why string) {
	if len(me.Slots) > 0 {
		a.update(func(r *node.Report) { r.Gate = why })
	}
}

// readdress gives the server its peers' present addresses, which the bus cannot learn if all have changed.
// A primary that is not found gets none: the replica would copy any node that now has the old one.
func (a *agent) readdress(saved table, peers []*step.Pod) error {
	ips := map[string]string{}
	if saved.PrimaryID != "" {
		ips[saved.PrimaryID] = ""
	}
	for _, peer := range peers {
		ips[peer.ID] = peer.IP
	}
	if text := node.Readdress(saved.text, ips); text != saved.text {
		return writeFile(a.dataFile(tableFile), []byte(text))
	}
	return nil
}
