package agent

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
)

var looking = step.Step{Message: "looking at the other nodes"}

// awaitGate returns when the server may start.
func (a *agent) awaitGate(ctx context.Context) error {
	for began := time.Now(); ; {
		found, err := a.inspect()
		if err != nil {
			return err
		}
		a.showGate(found.Start, looking)
		next, peers, err := a.decide(ctx, &found, began)
		switch {
		case err != nil:
		case next.Kind == step.Recover:
			err = a.recoverTable(found, next)
		case next.Kind == step.SetAside:
			err = a.startAfresh(found, next)
		default:
			return a.open(found, next, peers)
		}
		if err != nil {
			return err
		}
	}
}

// decide takes the steps that act on other nodes, and returns the first that is for this one.
func (a *agent) decide(ctx context.Context, found *findings, began time.Time) (step.Step, []*step.Pod, error) {
	me, said, readLog := found.Start, "", false
	for ctx.Err() == nil {
		settings, _, err := a.adoptSettings()
		if err != nil {
			return step.Step{}, nil, err
		}
		replicas := max(settings.Replicas, settings.Surplus[a.Shard])
		me.Replicas, me.Alone = min(found.Replicas, replicas), replicas == 0
		peers, lookupErr := a.findPeers(ctx, found.view.Node)
		me.Waited, me.Full = time.Since(began), a.measureVolume().Full()
		if !readLog && me.NeedsLog(peers) {
			me.Log, readLog = a.readLog(len(me.Slots) > 0), true
			a.showGate(me, looking)
			continue // the peers may have changed meanwhile
		}
		next := step.Gate(me, peers)
		if (next.Kind == step.Promote || next.Kind == step.Takeover) && me.Files > step.Short && me.LacksWritesOf(next.Pod) {
			// Its files are then set aside, where a sync would overwrite them.
			found.what = fmt.Sprintf("the log in %s lacks the last writes of %s", a.dataFile(logDir), next.Pod.Name)
			me.Files, me.Damage = step.Short, a.describeDamage(found.what, step.Short)
		}
		if next.EndsGate() && lookupErr != nil && found.view.id == "" && me.Waited < step.ElectionTime {
			next = step.Step{Kind: step.Wait, Message: lookupErr.Error()}
		} else if next.EndsGate() {
			return next, peers, ctx.Err()
		}
		a.showGate(me, next)
		a.take(ctx, next, &said)
		if next.Kind == step.Hold {
			pause(ctx, idleInterval)
		} else {
			pause(ctx, checkInterval)
		}
	}
	return step.Step{}, nil, ctx.Err()
}

func (a *agent) showGate(me step.Start, why step.Step) {
	a.update(func(r *node.Report) {
		r.ID, r.Copy, r.Damaged, r.Gate, r.Fault = me.ID, me.Copy, me.Damaged(), "", nil
		r.Log = me.ReportedLog()
		if why.Kind == step.Hold {
			r.Fault = &step.Fault{Reason: why.Reason, Message: why.Message}
		}
		if len(me.Slots) > 0 || me.Damaged() || me.TableLost || r.Fault != nil {
			r.Gate = why.Message
		}
	})
}

// open readies the files for a start.
func (a *agent) open(found findings, start step.Step, peers []*step.Pod) error {
	if len(start.Slots) > 0 {
		a.Logger.Warn("starting empty: no file and no replica has the data", "slots", start.Slots.String())
		a.update(func(r *node.Report) { r.EmptiedAt = time.Now() })
	}
	if found.Missing > 0 && len(found.Slots) > 0 {
		a.notify(noticeLogShort, "its log lacks the last %d bytes that were written to it, as after a power cut", found.Missing)
	}
	a.record = found.record
	if found.ID != "" {
		if err := a.writeRecord(found.record); err != nil {
			return err
		}
	}
	a.update(func(r *node.Report) { r.Copy = found.Copy })
	return a.readdress(found.view, peers)
}

// recoverTable uses the spare up, so that the next try asks the peers if the server refuses that too.
func (a *agent) recoverTable(found findings, s step.Step) error {
	text := found.view.text
	if s.Pod != nil {
		text = node.RebuildTable(s.ID, s.Pod, a.Port, a.BusPort)
	}
	if _, err := a.setAside(tableFile); err != nil {
		return err
	}
	if err := writeFile(a.dataFile(tableFile), []byte(text)); err != nil {
		return err
	}
	if a.refused == tableFile {
		a.refused = ""
	}
	a.notify(noticeRecovered, "%s was missing or damaged, and has been written again from %s", tableFile, s.Message)
	return os.RemoveAll(a.dataFile(spareFile))
}

// startAfresh moves the record last, so that the damage is found again if this is cut short.
func (a *agent) startAfresh(found findings, s step.Step) error {
	names, what := []string{completeFile, snapshotFile, logDir}, cmp.Or(found.what, "it has slots and no data")
	if found.TableLost {
		what = tableFile + " is missing or damaged"
	}
	if s.ID == "" {
		names = append(names, tableFile, spareFile)
	}
	dir, err := a.setAside(append(names, recordFile)...)
	if err != nil {
		return err
	}
	a.refused = ""
	a.notify(noticeSetAside, "%s; %s, and its files are in %s", what, s.Message, dir)
	return a.expireAside()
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
	text := node.Readdress(saved.text, ips)
	// A ping from before a failover can leave a node following its own replica. Redis 8 loops for ever on such a table.
	if saved.PrimaryID != "" && saved.Peers[saved.PrimaryID].PrimaryID == saved.id {
		text = node.AsPrimary(text, saved.PrimaryID)
	}
	if text != saved.text {
		return writeFile(a.dataFile(tableFile), []byte(text))
	}
	return nil
}
