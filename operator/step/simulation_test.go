//go:build !race

package step

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
)

var (
	histories = flag.Uint64("histories", 2000, "how many histories to simulate")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history")
)

const (
	wholeStep = 100
	// Faults come for stormTicks. Then the cluster has calmTicks to reach its spec.
	stormTicks, calmTicks = 50, 600
)

// A history has one goroutine, and the race detector would only make it ten times slower: `make simulate` runs this.
func TestEveryHistoryConvergesAndKeepsTheLastCopy(t *testing.T) {
	const groups = 4
	for group := range uint64(groups) {
		t.Run(fmt.Sprint(group), func(t *testing.T) {
			t.Parallel()
			for seed := *firstSeed + group; seed < *firstSeed+*histories; seed += groups {
				if w := simulate(seed); w.failure != "" {
					t.Fatalf("-seed %d -histories 1: %s\n%s", seed, w.failure, w.story())
				}
			}
		})
	}
}

func simulate(seed uint64) *world {
	w := newWorld(seed)
	if w.chance(85) {
		w.calm()
	}
	away := 0
	for range stormTicks {
		if w.chance(15) {
			w.strike()
		}
		if away == 0 && w.chance(3) {
			away = w.IntN(15)
		}
		w.advance()
		switch {
		case w.failure != "":
			return w
		case away > 0:
			away--
		case w.chance(30):
			w.operate(w.IntN(6))
		default:
			w.operate(wholeStep)
		}
	}
	if w.template == unschedulable {
		w.template = int(w.ticks)
	}
	w.calm()
	w.checkEnd()
	return w
}

func (w *world) advance() {
	w.ticks++
	w.runKubernetes()
	w.runServers()
	w.checkData("a server")
}

// calm runs without faults until the operator is done. A person does only what the status asks for.
func (w *world) calm() {
	for turn := range calmTicks {
		w.advance()
		s := w.operate(wholeStep)
		for s.Kind != Done && s.Kind != Wait && s.Kind != Hold && w.chance(90) {
			s = w.operate(wholeStep)
		}
		switch {
		case w.failure != "" || s.Kind == Done:
			return
		case s.Reason == ReasonWouldErase:
			w.want.Replicas = 1
		case s.Kind == Hold && (s.Reason == ReasonFilesDamaged || s.Reason == ReasonVolumeFull) && turn%50 == 49:
			w.mend(s.Reason) // by now each host has power, and the nodes have done what they can
		case s.Reason == ReasonSlotsLost:
			for _, gap := range Summarize(w.observe()).Gaps {
				if gap.Lost {
					w.logf("user abandons %s", gap.Slots)
					w.want.Abandoned = append(w.want.Abandoned, gap.Owner)
				}
			}
		}
	}
	w.failf("it does not converge")
}

// strike causes one fault, or changes the spec.
func (w *world) strike() {
	p := w.pods[w.IntN(len(w.pods))]
	if live := w.live(); len(live) > 0 {
		p = live[w.IntN(len(live))]
	}
	each := func(chosen func(*simPod) bool, harm func(*simPod)) {
		for _, q := range w.pods {
			if q.exists && chosen(q) {
				harm(q)
			}
		}
	}
	all := func(*simPod) bool { return true }
	inShard := func(q *simPod) bool { return q.shard == p.shard }
	stop := func(q *simPod) { w.deletePod(q, true) }
	evict := func(q *simPod) { q.terminating, q.since = true, w.ticks }
	faults := []struct {
		name string
		harm func()
	}{
		{"kill the server", func() { w.kill(p) }},
		{"delete the pod", func() { evict(p) }},
		{"force the pod's deletion", func() { w.deletePod(p, false) }},
		{"lose the volume and the pod", func() { p.doomed = true; w.deletePod(p, false) }},
		{"empty the volume in place", func() { w.kill(p); p.wipe() }},
		{"delete the claim", func() { p.doomed = p.doomed || p.claimed && p.ip != "" }},
		{"kill the shard", func() { each(inShard, w.kill) }},
		{"cut the log", func() { w.harmFiles(p, Short) }},
		{"corrupt the files", func() { w.harmFiles(p, Unloadable) }},
		{"stop the shard in order, and cut the log", func() { each(inShard, stop); w.harmFiles(p, Short) }},
		{"stop the shard in order, and delete a file", func() { each(inShard, stop); w.harmFiles(p, Unloadable) }},
		{"turn the log off, and stop the shard in order", func() { each(inShard, stop); w.harmFiles(p, Log) }},
		{"stop the shard in order, cut the log and lose its record", func() { each(inShard, stop); w.harmFiles(p, Log); p.noRecord = true }},
		{"stop every pod, and lose every record", func() { each(all, func(q *simPod) { stop(q); q.noRecord = true }) }},
		{"damage the table", func() { w.loseTable(p, spareKept+w.IntN(3)) }},
		{"damage the replicas' tables", func() {
			each(func(q *simPod) bool { return q.server != nil && q.server.PrimaryID != "" }, func(q *simPod) { w.loseTable(q, spareKept+w.IntN(3)) })
		}},
		{"damage every table", func() { each(all, func(q *simPod) { w.loseTable(q, spareKept) }) }},
		{"promote a replica that has missed a failover", func() {
			if s := p.server; p.phase == Running && s.Synced && len(w.live()) == w.want.Shards*(w.want.Replicas+1) && w.unfinished == nil {
				s.PrimaryID, s.PrimaryIP, s.Synced, s.Linked = "", "", false, false
			}
		}},
		{"fill the volume", func() { p.full = p.ip != "" }},
		{"delete every pod", func() { each(all, evict) }},
		{"force every pod's deletion", func() { each(all, func(q *simPod) { w.deletePod(q, false) }) }},
		{"cut the host's power", func() {
			w.offUntil[p.host] = w.ticks + 5 + w.Int64N(20)
			each(func(q *simPod) bool { return q.host == p.host }, w.kill)
		}},
		{"install again", func() {
			each(all, stop)
			w.sizes, w.formed, w.downSince, w.unfinished = [maxShards]int{}, false, 0, nil
		}},
		{"change the shards", func() { w.want.Shards = 3 + w.IntN(maxShards-2) }},
		{"scale out", func() { w.want.Shards = min(maxShards, w.want.Shards+1) }},
		{"scale in", func() { w.want.Shards = 3 }},
		{"change the replicas", func() { w.want.Replicas = w.IntN(maxPods) }},
		{"change the template", func() { w.template = int(w.ticks) }},
		{"break the template", func() { w.template = unschedulable }},
	}
	fault := faults[w.IntN(len(faults))]
	w.fault(fault.harm)
	w.logf("FAULT: %s (%s); the spec is %+v", fault.name, p.name, w.want)
}

// checkEnd looks at the cluster itself, and takes nothing from the planner.
func (w *world) checkEnd() {
	var served content
	var slots Slots
	for _, p := range w.pods {
		wanted := p.shard < w.want.Shards && p.ordinal <= w.want.Replicas
		if wanted != (p.phase == Running) || wanted && (p.template != w.template || p.doomed) || !wanted && (p.exists || p.claimed) {
			w.failf("pod %s does not match the spec", p.name)
		}
		if p.phase != Running {
			continue
		}
		s := p.server
		if len(s.Peers) != w.want.Shards*(w.want.Replicas+1)-1 || len(s.Migrating)+len(s.Importing) > 0 {
			w.failf("%s knows %d nodes, or has an open slot", p.name, len(s.Peers))
		}
		if s.PrimaryID != "" {
			if primary := w.at(s.PrimaryIP); !s.Synced || primary.shard != p.shard {
				w.failf("%s is no synced replica in its own shard", p.name)
			}
			continue
		}
		if off := s.Slots.Count() - AllSlots().Count()/w.want.Shards; off < 0 || off > 1 || slots.Overlaps(s.Slots) {
			w.failf("%s has %d slots, or another's", p.name, s.Slots.Count())
		}
		slots = slots.Plus(s.Slots)
		served = served.plus(content{s.data[0].Within(s.Slots), s.data[1].Within(s.Slots)})
	}
	if hidden := w.kept.minus(served); hidden.keys() > 0 || !slices.Equal(slots, AllSlots()) {
		w.failf("the primaries serve %v, and cannot read %v", slots, hidden)
	}
}

// story tells the history, without the lines that repeat, and how it left each pod.
func (w *world) story() string {
	var lines, said []string
	for _, line := range w.log {
		if text := line(); !slices.Contains(said[max(0, len(said)-4):], text[4:]) {
			lines, said = append(lines, text), append(said, text[4:])
		}
	}
	for _, p := range w.pods {
		if s := p.server; s != nil {
			lines = append(lines, fmt.Sprintf("%s at %s in phase %d: %s, epoch %d, follows %q at %q, slots %v, data %v, %d open\n\tsees %v",
				p.name, p.ip, p.phase, s.id, s.epoch, s.PrimaryID, s.PrimaryIP, s.Slots, s.data, len(s.Migrating)+len(s.Importing), s.Peers))
		}
	}
	return strings.Join(lines, "\n")
}
