package step

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
)

// scene is a cluster to set up by hand. Pod "1b" is ordinal 1 of shard 1, and its node's ID is also "1b".
type scene struct {
	want Spec
	seen Observation
	pods map[string]*Pod
}

// healthy returns a Ready cluster in which each "a" pod is a primary, on a host of its own.
func healthy(shards, replicas int) *scene {
	s := &scene{want: Spec{Shards: shards, Replicas: replicas}, seen: Observation{Formed: true}, pods: map[string]*Pod{}}
	rest := AllSlots()
	for shard := range shards {
		slots := rest.Lowest((rest.Count() + shards - shard - 1) / (shards - shard))
		rest = rest.Minus(slots)
		s.addShard(replicas, slots)
	}
	return s
}

func (s *scene) addShard(replicas int, slots Slots) {
	shard := Shard{Index: len(s.seen.Shards), Size: replicas + 1, Volumes: replicas + 1}
	for ordinal := range shard.Size {
		name := fmt.Sprintf("%d%c", shard.Index, 'a'+ordinal)
		p := &Pod{
			Name: name, ID: name, IP: "ip-" + name, Shard: shard.Index, Ordinal: ordinal, Host: fmt.Sprint(shard.Index + ordinal),
			Phase: Running, Ready: true, HasVolume: true, Saves: true,
			Node: &Node{Keys: int64(slots.Count()), Slots: slots, Atomic: "Redis"},
		}
		if primary := name[:1] + "a"; ordinal > 0 {
			p.Node.Slots, p.Node.PrimaryID, p.Node.PrimaryIP, p.Node.Synced, p.Node.Linked = nil, primary, "ip-"+primary, true, true
		}
		shard.Pods, s.pods[name] = append(shard.Pods, p), p
	}
	s.seen.Shards = append(s.seen.Shards, shard)
	s.gossip()
}

// gossip tells every running node the truth about every other.
func (s *scene) gossip() {
	for _, p := range s.pods {
		for _, q := range s.pods {
			if p != q && p.Node != nil && q.Node != nil {
				if p.Node.Peers == nil {
					p.Node.Peers = map[string]Peer{}
				}
				p.Node.Peers[q.ID] = Peer{IP: q.IP, PrimaryID: q.Node.PrimaryID, Slots: q.Node.Slots, Epoch: 1}
			}
		}
	}
}

func (s *scene) node(name string) *Node { return s.pods[name].Node }

func (s *scene) view(of, peer string, change func(*Peer)) {
	view := s.node(of).Peers[peer]
	change(&view)
	s.node(of).Peers[peer] = view
}

func (s *scene) stop(names ...string) {
	for _, name := range names {
		p := s.pods[name]
		p.Node, p.ID, p.Phase, p.Ready = nil, "", Stopped, false
		for _, q := range s.pods {
			if q.Node != nil {
				s.view(q.Name, name, func(v *Peer) { v.Failing = true })
				q.Node.Synced = q.Node.Synced && q.Node.PrimaryID != name
			}
		}
	}
}

// wipe brings pods back as new, empty nodes.
func (s *scene) wipe(names ...string) {
	s.stop(names...)
	for _, name := range names {
		p := s.pods[name]
		p.Node, p.ID, p.Phase = &Node{}, "new-"+name, Running
	}
	s.gossip()
}

func (s *scene) each(change func(*Pod)) {
	for _, p := range s.pods {
		change(p)
	}
}

func (s *scene) outdate(names ...string) {
	for _, name := range names {
		s.pods[name].Outdated = true
	}
}

func (s *scene) others(name string) (pods []*Pod) {
	for _, shard := range s.seen.Shards {
		pods = append(pods, filter(shard.Pods, func(p *Pod) bool { return p.Name != name && p.Phase >= Starting })...)
	}
	return pods
}

// brief is what the tables expect: the kind, then the reason or the fields that the kind uses.
func brief(s Step) string {
	switch s.Kind {
	case Done:
		if len(s.Slots) > 0 {
			return "Done, and empty"
		}
		return "Done"
	case Wait, Hold:
		return fmt.Sprint(s.Kind, " ", s.Reason)
	case Grow, Shrink:
		return fmt.Sprintf("%s %d to %d", s.Kind, s.Shard, s.Size)
	case Forget:
		return "Forget " + s.ID
	case SetAside:
		return "SetAside, as " + cmp.Or(s.ID, "a new node")
	case Recover:
		return "Recover " + s.ID + " from " + cmp.Or(s.Pod, &Pod{Name: "the spare"}).Name
	}
	text := fmt.Sprint(s.Kind, " ", s.Pod.Name)
	if s.Target != nil {
		text += " to " + s.Target.Name
	}
	if len(s.Slots) > 0 {
		text += " " + s.Slots.String()
	}
	if s.Atomic {
		text += " atomically"
	}
	if len(s.Reopen) > 0 {
		text += fmt.Sprint(" reopening ", s.Reopen)
	}
	return text
}

type row struct {
	name  string
	setUp func(*scene)
	want  string
}

func checkNext(t *testing.T, rows []row) {
	for _, row := range rows {
		t.Run(row.name, func(t *testing.T) {
			s := healthy(3, 1)
			row.setUp(s)
			if got := Next(s.want, s.seen); brief(got) != row.want {
				t.Errorf("got %s (%s), want %s", brief(got), got.Message, row.want)
			}
		})
	}
}

func TestNextFormsACluster(t *testing.T) {
	fresh := func(s *scene) {
		s.seen.Formed = false
		s.each(func(p *Pod) { p.Node.Slots, p.Node.Keys = nil, 0 })
		s.gossip()
	}
	checkNext(t, []row{
		{"nothing to do", func(*scene) {}, "Done"},
		{"nothing yet", func(s *scene) { s.seen = Observation{} }, "Grow 0 to 2"},
		{"volumes of a larger install get pods", func(s *scene) { s.seen.Shards = append(s.seen.Shards, Shard{Index: 3, Volumes: 3}) }, "Grow 3 to 3"},
		{"strangers meet", func(s *scene) { s.node("0a").Peers = nil }, "Meet 0a"},
		{"a new address is made known", func(s *scene) { s.pods["2b"].IP = "elsewhere" }, "Meet 0a"},
		{"first slots", fresh, "Assign 0a 0-5461"},
		{"no slots while a volume is unseen", func(s *scene) { fresh(s); s.stop("2b") }, "Wait WaitingForPods"},
		{"no slots for a cluster that had them", func(s *scene) { fresh(s); s.seen.Formed = true }, "Hold SlotsLost"},
		{"refused pods", func(s *scene) { s.want.Shards, s.seen.GrowthRefused = 4, "quota" }, "Hold RefusedByKubernetes"},
		{"refused pods starve no repair", func(s *scene) { s.want.Shards, s.seen.GrowthRefused = 4, "quota"; s.wipe("0a") }, "Promote 0b"},
	})
}

func TestNextHeals(t *testing.T) {
	overdue := func(s *scene) { s.seen.DownFor = ElectionTime }
	restarted := func(s *scene, name string) { s.node(name).Linked = false }
	circle := func(s *scene) {
		s.node("0a").PrimaryID, s.node("0a").Slots, s.node("0a").Linked = "0b", nil, true
		s.gossip()
	}
	usurp := func(s *scene) {
		s.stop("0b")
		p := s.pods["0b"]
		p.ID, p.Phase, p.Node = "new", Running, &Node{Slots: Span(0, 9), Keys: 10}
	}
	checkNext(t, []row{
		{"nodes get time to elect", func(s *scene) { s.stop("0a") }, "Wait PrimaryDown"},
		{"an election that does not come", func(s *scene) { s.stop("0a"); overdue(s) }, "Promote 0b"},
		{"no majority yet", func(s *scene) { s.wipe("0a"); s.stop("1a") }, "Wait PrimaryDown"},
		{"no majority for too long", func(s *scene) { s.stop("0a", "1a"); overdue(s) }, "Takeover 0b"},
		{"a primary beyond a partition", func(s *scene) {
			s.stop("0a")
			s.pods["0a"].Phase, s.pods["0a"].Ready = Silent, true
			overdue(s)
		}, "Wait PrimaryDown"},
		{"a restarted replica waits for its primary's volume", func(s *scene) { s.stop("0a"); restarted(s, "0b"); overdue(s) }, "Wait PrimaryDown"},
		{"unless that is given up", func(s *scene) { s.stop("0a"); restarted(s, "0b"); s.want.Abandoned = []string{"0a"} }, "Promote 0b"},
		{"or lost", func(s *scene) { s.wipe("0a"); restarted(s, "0b") }, "Promote 0b"},
		{"the freshest replica", func(s *scene) { *s = *healthy(3, 2); s.wipe("0a"); s.node("0c").Offset = 9 }, "Promote 0c"},
		{"a replica that would claim moved slots", func(s *scene) {
			s.wipe("0a")
			s.view("0b", "0a", func(v *Peer) { v.Slots = Span(0, 6000) })
		}, "Wait PrimaryDown"},
		{"a replica that never synced", func(s *scene) { s.wipe("0a"); restarted(s, "0b"); s.node("0b").Keys = 0; overdue(s) }, "Replicate 0b to 0a"},
		{"of a lost shard, only the replica is forgotten", func(s *scene) { s.wipe("0a", "0b"); s.node("0b").PrimaryID = "new-0a"; overdue(s) }, "Forget 0b"},
		{"its slots stay lost", func(s *scene) { *s = *healthy(3, 0); s.wipe("0a"); overdue(s) }, "Hold SlotsLost"},
		{"until the user asks", func(s *scene) { *s = *healthy(3, 0); s.wipe("0a"); s.want.Abandoned = []string{"0a"} }, "Assign 0a 0-5461"},
		{"consent for another node", func(s *scene) { *s = *healthy(3, 0); s.wipe("0a"); s.want.Abandoned = []string{"1a"} }, "Hold SlotsLost"},
		{"a lost replica rejoins", func(s *scene) { s.wipe("1b") }, "Replicate 1b to 1a"},
		{"a pod that is down is not forgotten", func(s *scene) { s.stop("1b") }, "Wait WaitingForPods"},
		{"a node with keys is never reset", func(s *scene) { s.node("1b").PrimaryID = ""; s.gossip() }, "Hold StrayKeys"},
		{"unless they are an older copy of its shard's", func(s *scene) {
			s.node("1b").PrimaryID, s.node("1b").KeySlots = "", Span(6000, 6001)
		}, "Demote 1b to 1a"},
		{"and not another shard's", func(s *scene) { s.node("1b").PrimaryID, s.node("1b").KeySlots = "", Span(5000, 6001) }, "Hold StrayKeys"},
		{"nodes that follow each other", func(s *scene) { circle(s); s.node("0b").Offset = 9; overdue(s) }, "Takeover 0b"},
		{"may be in the middle of a failover", circle, "Hold SlotsLost"},
		{"and the slots go back to the keys", func(s *scene) { circle(s); s.node("0b").PrimaryID, s.node("0b").KeySlots = "", Span(1, 9) }, "Assign 0b 0-5461"},
		{"a node that started with data and no table is not met", usurp, "Hold FilesDamaged"},
		{"a full primary", func(s *scene) { s.pods["0a"].Full = true }, "Failover 0b"},
		{"one that cannot save, with an open slot", func(s *scene) {
			s.node("0a").CannotSave, s.node("1a").Importing = true, []OpenSlot{{7, "0a"}}
		}, "Failover 0b reopening [{7 1a}]"},
		{"whose replica is full too", func(s *scene) { s.pods["0a"].Full, s.pods["0b"].Full = true, true }, "Hold VolumeFull"},
		{"a full replica gets no role back", func(s *scene) { s.pods["0b"].Full = true; s.outdate("0a") }, "Hold VolumeFull"},
		{"and can get a new volume", func(s *scene) { s.pods["0b"].Full, s.pods["0b"].LosesVolume = true, true; s.outdate("0b") }, "Restart 0b"},
		{"an only copy that is damaged", func(s *scene) {
			*s = *healthy(3, 0)
			s.stop("0a")
			s.pods["0a"].Phase, s.pods["0a"].ID, s.pods["0a"].Fault = Gated, "0a", &Fault{Reason: ReasonFilesDamaged}
		}, "Hold FilesDamaged"},
		{"a replica of another shard", func(s *scene) { s.node("1b").PrimaryID = "0a" }, "Detach 1b"},
		{"two claims on a slot", func(s *scene) { s.node("0b").PrimaryID, s.node("0b").Slots = "", s.node("0a").Slots }, "Wait Settling"},
	})
}

func TestNextFinishesMoves(t *testing.T) {
	importing := func(s *scene) { s.node("1a").Importing = []OpenSlot{{7, "0a"}} }
	migrating := func(s *scene) { s.node("0a").Migrating = []OpenSlot{{7, "1a"}} }
	checkNext(t, []row{
		{"both marks", func(s *scene) { importing(s); migrating(s) }, "Move 0a to 1a 7"},
		{"the source lost its mark", importing, "Move 0a to 1a 7"},
		{"the target lost its mark", migrating, "Move 0a to 1a 7"},
		{"both lost theirs", func(s *scene) { s.seen.Unfinished = &Batch{To: 1, Slots: Span(7, 9)} }, "Move 0a to 1a 7-9"},
		{"the target is down", func(s *scene) { migrating(s); s.stop("1a", "1b") }, "Wait PrimaryDown"},
		{"a mark left behind", func(s *scene) { s.node("1a").Migrating = []OpenSlot{{7, "0a"}} }, "Close 1a 7"},
		{"a promoted source reopens the slot", func(s *scene) { importing(s); s.wipe("0a") }, "Promote 0b reopening [{7 1a}]"},
		{"no roll beside an open slot", func(s *scene) { importing(s); s.outdate("0b", "0a") }, "Move 0a to 1a 7"},
		{"nor beside an atomic migration", func(s *scene) { s.node("1a").Task = TaskRunning; s.outdate("0a") }, "Wait MovingSlots"},
		{"a failing migration", func(s *scene) { s.node("1a").Task = TaskFailing }, "Cancel 1a"},
	})
}

func TestNextScales(t *testing.T) {
	out := func(s *scene) { s.want.Shards = 4; s.addShard(1, nil) }
	in := func(s *scene, used int64) {
		*s = *healthy(4, 1)
		s.want.Shards = 3
		s.each(func(p *Pod) { p.Node.UsedMemory, p.Node.DataMemory, p.Node.MaxMemory = used, used, 1000 })
	}
	checkNext(t, []row{
		{"out", out, "Move 0a to 3a 0-1023 atomically"},
		{"out, the legacy way", func(s *scene) { out(s); s.node("0a").Atomic = "" }, "Move 0a to 3a 0-127"},
		{"out, where the server refuses the other way", func(s *scene) { out(s); s.seen.AtomicRefused = true }, "Move 0a to 3a 0-127"},
		{"full slots go few at a time", func(s *scene) { out(s); s.node("0a").Atomic, s.node("0a").Keys = "", 1e9 }, "Move 0a to 3a 0"},
		{"not to a shard whose replica is syncing", func(s *scene) { out(s); s.node("3b").Synced = false }, "Wait Syncing"},
		{"not to an older server", func(s *scene) { out(s); s.node("0a").Version = 808 }, "Hold VersionsDiffer"},
		{"in", func(s *scene) { in(s, 600) }, "Move 3a to 0a 12288-13311 atomically"},
		{"in, with too little memory", func(s *scene) { in(s, 700) }, "Hold InsufficientMemory"},
		{"a roll may bring the memory", func(s *scene) { in(s, 700); s.outdate("0b") }, "Restart 0b"},
		{"an empty shard goes", func(s *scene) { s.addShard(1, nil) }, "Shrink 3 to 0"},
		{"one with a key stays", func(s *scene) { s.addShard(1, nil); s.node("3a").Keys = 1 }, "Hold StrayKeys"},
		{"one that never ran goes", func(s *scene) { s.addShard(1, nil); s.stop("3a", "3b") }, "Shrink 3 to 0"},
		{"one that is down with slots stays", func(s *scene) { in(s, 1); s.stop("3a", "3b") }, "Wait PrimaryDown"},
		{"more replicas", func(s *scene) { s.want.Replicas = 2 }, "Grow 0 to 3"},
		{"fewer replicas", func(s *scene) { s.want.Replicas = 0 }, "Shrink 2 to 1"},
		{"the primary leaves a pod that must go", func(s *scene) {
			s.want.Replicas, s.pods["2a"].Ordinal, s.pods["2b"].Ordinal = 0, 1, 0
		}, "Failover 2b"},
	})
}

func TestNextRollsAndSpreads(t *testing.T) {
	alone := func(s *scene) { *s = *healthy(3, 0); s.outdate("0a") }
	place := func(s *scene, hosts string) {
		for i, name := range []string{"0a", "0b", "1a", "1b", "2a", "2b"} {
			s.pods[name].Host = hosts[i : i+1]
		}
	}
	checkNext(t, []row{
		{"replicas first", func(s *scene) { s.outdate("0a", "2b") }, "Restart 2b"},
		{"also one that the settings reach late", func(s *scene) { s.outdate("0a"); s.pods["2b"].SettingsPending = true }, "Wait Rolling"},
		{"which delays no other replica", func(s *scene) { s.outdate("0b"); s.pods["2b"].SettingsPending = true }, "Restart 0b"},
		{"then a failover", func(s *scene) { s.outdate("0a") }, "Failover 0b"},
		{"only to a synced replica", func(s *scene) { s.outdate("0a"); s.node("0b").Synced = false }, "Wait Syncing"},
		{"that has the memory", func(s *scene) { s.outdate("0a"); s.node("0a").UsedMemory, s.node("0b").MaxMemory = 9, 8 }, "Hold InsufficientMemory"},
		{"one at a time", func(s *scene) { s.outdate("0b"); s.pods["1b"].Terminating = true }, "Wait WaitingForPods"},
		{"no replica, and a volume", alone, "Restart 0a"},
		{"no replica, no volume", func(s *scene) { alone(s); s.pods["0a"].HasVolume = false }, "Hold RollWouldEraseShard"},
		{"no replica, nothing saved", func(s *scene) { alone(s); s.pods["0a"].Saves = false }, "Hold RollWouldEraseShard"},
		{"no replica, a deleted claim", func(s *scene) { alone(s); s.pods["0a"].LosesVolume = true }, "Hold RollWouldEraseShard"},
		{"a bad spec stops at one pod", func(s *scene) { s.outdate("1b"); s.stop("0b"); s.pods["0b"].Problem = "no image" }, "Hold PodFailing"},
		{"and that pod gets the correction", func(s *scene) { s.outdate("0b"); s.stop("0b") }, "Restart 0b"},
		{"two primaries on a host", func(s *scene) { place(s, "xyxzyz") }, "Failover 1b"},
		{"relief takes two failovers", func(s *scene) { place(s, "xyxyyz") }, "Failover 2b"},
		{"not onto a host being drained", func(s *scene) { place(s, "xyxyyz"); s.pods["2b"].Cordoned = true }, "Done"},
		{"one host", func(s *scene) { place(s, "xxxxxx") }, "Done"},
		{"three primaries in a zone", func(s *scene) { s.pods["2b"].Zone = "other" }, "Failover 2b"},
	})
}

func TestHandover(t *testing.T) {
	for _, row := range []row{
		{"a synced replica", func(*scene) {}, "Failover 0b"},
		{"one that is syncing", func(s *scene) { s.node("0b").Synced = false }, "Wait Syncing"},
		{"one that is full", func(s *scene) { s.pods["0b"].Full = true }, "Done"},
		{"one that is stopping too", func(s *scene) { s.pods["0b"].Terminating = true }, "Done"},
		{"none", func(s *scene) { s.stop("0b") }, "Done"},
		{"an open slot", func(s *scene) { s.node("0a").Migrating = []OpenSlot{{7, "1a"}} }, "Wait ClosingSlots"},
		{"one about to open", func(s *scene) { s.node("1a").Importing = []OpenSlot{{7, "0a"}} }, "Wait ClosingSlots"},
	} {
		t.Run(row.name, func(t *testing.T) {
			s := healthy(3, 1)
			row.setUp(s)
			if got := Handover(s.pods["0a"], s.others("0a")); brief(got) != row.want {
				t.Errorf("got %s (%s), want %s", brief(got), got.Message, row.want)
			}
		})
	}
}

func TestSummarizeTellsLostFromDown(t *testing.T) {
	s := healthy(3, 0)
	s.wipe("0a")
	if got, want := Summarize(s.seen).Gaps, (Gap{"0a", Span(0, 5461), true}); len(got) != 1 || fmt.Sprint(got[0]) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
	s.stop("1a")
	if got := Summarize(s.seen).Gaps; len(got) != 2 || slices.ContainsFunc(got, func(g Gap) bool { return g.Lost }) {
		t.Errorf("with a volume unseen, got %v", got)
	}
}
