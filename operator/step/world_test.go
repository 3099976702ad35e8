//go:build !race

package step

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"
)

// This file models Kubernetes, the agents and the operator's loop, around the servers of servers_test.go.

const (
	tick = 2 * time.Second
	// maxShards and maxPods bound the specs. There are few spare addresses, so they are often reused.
	maxShards, maxPods = 5, 3
	addresses          = maxShards*maxPods + 3
	hosts              = 3
	// unschedulable is the template that no pod can run.
	unschedulable = -1
)

type simPod struct {
	name           string
	shard, ordinal int

	// The pod.
	exists, terminating bool
	template, host      int
	ip                  string
	phase               Phase
	since               int64

	// Its volume, or its emptyDir. server is nil before the first start on it.
	claimed, bound, doomed, complete bool
	server                           *server
	damage
	// emptied is set if the volume has a table and no data. fault is why the agent holds the start.
	emptied bool
	fault   *Fault
	// shown is what the agent reports of the log.
	shown AOF
}

func (p *simPod) wipe() { p.server, p.complete, p.emptied, p.damage = nil, false, false, damage{} }

type world struct {
	*rand.Rand
	ticks, epoch int64
	ids          int
	log          []func() string
	failure      string

	ephemeral bool
	atomic    string
	// refusesAtomic is set if the servers have atomic migration, and will not use it.
	refusesAtomic bool
	want          Spec
	template      int

	sizes [maxShards]int
	pods  []*simPod
	// offUntil holds the tick at which each host has power again.
	offUntil [hosts]int64

	// The resource's status.
	formed        bool
	downSince     int64
	unfinished    *Batch
	atomicRefused bool

	// kept is the data that faults have spared.
	kept content
}

func newWorld(seed uint64) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), want: Spec{Shards: 3, Replicas: 1}, atomic: "Redis"}
	w.ephemeral = w.chance(30)
	if w.chance(30) {
		w.atomic = ""
	}
	w.refusesAtomic = w.chance(10)
	for shard := range maxShards {
		for ordinal := range maxPods {
			w.pods = append(w.pods, &simPod{name: fmt.Sprintf("%d-%d", shard, ordinal), shard: shard, ordinal: ordinal})
		}
	}
	return w
}

func (w *world) chance(percent int) bool { return w.IntN(100) < percent }

func (w *world) logf(format string, args ...any) {
	ticks := w.ticks
	w.log = append(w.log, func() string { return fmt.Sprintf("%4d ", ticks) + fmt.Sprintf(format, args...) })
}

func (w *world) failf(format string, args ...any) {
	w.failure = cmp.Or(w.failure, fmt.Sprintf(format, args...))
}

func (w *world) pod(p *Pod) *simPod { return w.pods[p.Shard*maxPods+p.Ordinal] }

func (w *world) live() (live []*simPod) {
	for _, p := range w.pods {
		if p.phase == Running {
			live = append(live, p)
		}
	}
	return live
}

func (w *world) at(ip string) *simPod {
	for _, p := range w.pods {
		if p.phase == Running && p.ip == ip {
			return p
		}
	}
	return nil
}

func (w *world) servers() (servers []*server) {
	for _, p := range w.pods {
		if p.server != nil {
			servers = append(servers, p.server)
		}
	}
	return servers
}

func (w *world) allData() (all content) {
	for _, s := range w.servers() {
		all = content{append(all[0], s.data[0]...), append(all[1], s.data[1]...)}
	}
	return content{merged(all[0]), merged(all[1])}
}

// checkData fails if what has just happened, which was no fault, removed the last copy of something.
func (w *world) checkData(cause string) {
	if lost := w.kept.minus(w.allData()); lost.keys() > 0 {
		w.failf("%s removed the last copy of %v", cause, lost)
	}
}

// fault runs something that may destroy data.
func (w *world) fault(harm func()) {
	w.checkData("what came before a fault")
	harm()
	w.kept = w.allData()
}

// kill ends a pod's process, as SIGKILL would.
func (w *world) kill(p *simPod) {
	if s := p.server; s != nil {
		s.Synced, s.Linked, s.Offset, s.leading = false, false, 0, false
		if w.ephemeral {
			s.data = content{}
		}
	}
	p.phase, p.fault, p.shown = Stopped, nil, AOF{}
}

func (w *world) deletePod(p *simPod, orderly bool) {
	p.complete = p.complete || orderly && p.phase == Running
	w.kill(p)
	p.exists, p.terminating, p.ip = false, false, ""
	if p.doomed || w.ephemeral {
		p.claimed, p.bound, p.doomed = false, false, false
		p.wipe()
	}
}

// runKubernetes takes each pod a stage further, now and then.
func (w *world) runKubernetes() {
	for _, p := range w.pods {
		switch {
		case !w.chance(70) || p.exists && p.ip != "" && w.offUntil[p.host] > w.ticks:
		case p.exists && (p.terminating || p.ordinal >= w.sizes[p.shard]):
			w.stop(p)
		case !p.exists && p.ordinal < w.sizes[p.shard]:
			p.exists, p.template, p.claimed = true, w.template, !w.ephemeral
		case p.phase == Running && p.full && p.server.PrimaryID != "":
			w.fault(func() { w.kill(p) }) // a replica that cannot write its log ends
		case !p.exists || p.template == unschedulable || p.phase == Running:
		case p.ip == "":
			w.schedule(p)
		case p.phase < Starting:
			p.since = w.ticks
			w.showGate(p)
		default:
			w.gate(p)
		}
	}
}

func (w *world) schedule(p *simPod) {
	if !p.bound {
		p.host = w.IntN(hosts)
	}
	if w.offUntil[p.host] > w.ticks {
		return
	}
	for p.bound = p.claimed; p.ip == ""; {
		ip := "ip" + strconv.Itoa(w.IntN(addresses))
		if !slices.ContainsFunc(w.pods, func(q *simPod) bool { return q.ip == ip }) {
			p.ip = ip
		}
	}
}

// peersOf returns the other pods whose agents answer.
func (w *world) peersOf(p *simPod) (peers []*Pod) {
	for _, q := range w.pods {
		if q != p && q.phase >= Starting {
			peers = append(peers, w.describe(q))
		}
	}
	return peers
}

func (w *world) showGate(p *simPod) {
	me := w.inspect(p)
	p.phase = Starting
	if len(me.Slots) > 0 || me.Damaged() || me.TableLost || p.fault != nil {
		p.phase = Gated
	}
}

func (w *world) gate(p *simPod) {
	me, peers := w.inspect(p), w.peersOf(p)
	if me.NeedsLog(peers) {
		me.Log = p.server.readLog(len(me.Slots) > 0)
	}
	s := Gate(me, peers)
	p.shown = me.ReportedLog()
	p.fault = nil
	if s.Kind == Hold {
		p.fault = &Fault{s.Reason, s.Message}
	}
	w.showGate(p)
	switch s.Kind {
	case Wait, Hold:
		w.logf("agent of %s waits: %s %s", p.name, s.Reason, s.Message)
	case Recover:
		w.logf("agent of %s recovers its table from %s", p.name, s.Message)
		w.recoverTable(p, s)
		w.showGate(p)
	case SetAside:
		w.logf("agent of %s sets its files aside", p.name)
		w.setAside(p, s.ID)
		w.showGate(p)
	case Done:
		if p.server == nil {
			w.ids++
			p.server = &server{id: "n" + strconv.Itoa(w.ids), Node: Node{Peers: map[string]Peer{}}}
		}
		w.logf("%s starts as %s at %s", p.name, p.server.id, p.ip)
		w.load(p, me)
		p.server.readdress(peers)
		p.phase, p.complete = Running, false
		w.broadcast(p, w.live())
	default:
		w.logf("agent of %s: %s: %s", p.name, s.Kind, s.Message)
		w.command(s, 0)
	}
}

// stop is the orderly end of a pod that a person has deleted.
func (w *world) stop(p *simPod) {
	if !p.terminating {
		p.terminating, p.since = true, w.ticks
	}
	if p.phase == Running && w.ticks-p.since < 15 {
		if s := Handover(w.describe(p), w.peersOf(p)); s.Kind != Done {
			if s.Kind == Failover {
				w.logf("agent of %s: %s", p.name, s.Message)
				w.command(s, 0)
			}
			return
		}
	}
	w.logf("%s stops", p.name)
	w.fault(func() { w.deletePod(p, true) })
}

func (w *world) describe(p *simPod) *Pod {
	out := &Pod{
		Name: p.name, Shard: p.shard, Ordinal: p.ordinal, IP: p.ip, Host: strconv.Itoa(p.host), Phase: p.phase, Ready: p.phase == Running,
		Terminating: p.terminating || p.ordinal >= w.sizes[p.shard], Outdated: p.template != w.template || p.doomed,
		HasVolume: p.bound, LosesVolume: p.doomed, Saves: !w.ephemeral,
	}
	if p.template == unschedulable {
		out.Problem = "unschedulable"
	}
	if p.ip != "" && w.offUntil[p.host] > w.ticks {
		out.Phase = Silent
	}
	if p.phase >= Starting && p.server != nil {
		me := w.inspect(p)
		out.ID, out.Copy, out.Damaged = me.ID, me.Copy, me.Damaged()
	}
	if p.phase >= Starting {
		out.Full, out.Fault = p.full, p.fault
	}
	if p.phase >= Starting && p.server != nil && !p.server.Linked {
		out.Log = p.shown
	}
	if p.phase == Running {
		out.Node = new(p.server.Node)
		out.Node.Keys, out.Node.Atomic, out.Node.Epoch = p.server.data.keys(), w.atomic, p.server.epoch
	}
	return out
}

func (w *world) observe() Observation {
	seen := Observation{Formed: w.formed, AtomicRefused: w.atomicRefused}
	var pods []*Pod
	for index, size := range w.sizes {
		shard := Shard{Index: index, Size: size}
		for _, p := range w.pods[index*maxPods:][:maxPods] {
			if p.claimed && !p.doomed {
				shard.Volumes = p.ordinal + 1
			}
			if p.exists {
				shard.Pods = append(shard.Pods, w.describe(p))
			}
		}
		pods = append(pods, shard.Pods...)
		if size+shard.Volumes+len(shard.Pods) > 0 {
			seen.Shards = append(seen.Shards, shard)
		}
	}
	for _, p := range filter(pods, (*Pod).isPrimary) {
		if t := w.unfinished; t != nil && p.Shard == t.To && len(t.Slots.Minus(p.Node.Slots)) == 0 {
			w.unfinished = nil
		}
		for _, source := range filter(pods, func(q *Pod) bool { return q.isPrimary() && len(q.Node.Migrating) > 0 }) {
			if stray := w.pod(p).server.data[0].Within(slotsOf(source.Node.Migrating)).Minus(p.Node.Slots); len(p.Node.Importing) == 0 {
				p.Node.Importing = mark(nil, stray, source.ID)
			}
		}
	}
	for _, p := range filter(pods, func(p *Pod) bool { return p.isPrimary() && !p.ownsSlots() && len(p.Node.Importing) == 0 }) {
		p.Node.KeySlots = w.pod(p).server.data[0].Plus(w.pod(p).server.data[1])
	}
	seen.Unfinished = w.unfinished
	if w.downSince > 0 {
		seen.DownFor = time.Duration(w.ticks-w.downSince) * tick
	}
	return seen
}

// operate is one pass of the operator, which dies after so many stages of a step that has several.
func (w *world) operate(stages int) Step {
	seen := w.observe()
	s := Next(w.want, seen)
	w.logf("operator: %s: %s", s.Kind, s.Message)
	if gaps := Summarize(seen).Gaps; len(gaps) > 0 {
		w.downSince = cmp.Or(w.downSince, w.ticks)
	} else {
		if !w.formed && w.kept.keys() == 0 {
			w.fill()
		}
		w.formed, w.downSince, w.want.Abandoned = true, 0, nil
	}
	switch s.Kind {
	case Done, Wait, Hold:
	case Grow:
		w.sizes[s.Shard] = s.Size
	case Shrink:
		w.shrink(s, stages)
	case Restart:
		if n := s.Pod.Node; n != nil && len(n.Slots)+len(n.Migrating)+len(n.Importing) > 0 && w.sizes[s.Pod.Shard] > 1 {
			w.failf("restarting %s, a primary with a replica", s.Pod.Name)
		}
		w.deletePod(w.pod(s.Pod), true)
	default:
		if s.Atomic && w.refusesAtomic {
			w.atomicRefused = true
			break
		}
		if s.Kind == Move && !s.Atomic && w.unfinished == nil {
			w.unfinished = &Batch{To: s.Target.Shard, Slots: s.Slots}
		}
		w.command(s, stages)
	}
	w.checkData("the step " + string(s.Kind))
	return s
}

// fill gives each slot keys, as clients do once the cluster serves.
func (w *world) fill() {
	for _, p := range w.live() {
		p.server.data = content{p.server.Slots, p.server.Slots}
	}
	w.replicate()
	w.kept = w.allData()
}

func (w *world) shrink(s Step, stages int) {
	for _, p := range w.pods[s.Shard*maxPods:][s.Size:maxPods] {
		p.doomed = p.claimed
		if stages > 1 || !p.exists {
			w.deletePod(p, true)
		}
	}
	if stages > 1 {
		w.sizes[s.Shard] = s.Size
	}
}
