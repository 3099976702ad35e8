package step

import (
	"strings"
	"testing"
	"time"
)

type gateRow struct {
	name   string
	files  Files
	waited time.Duration
	setUp  func(*scene, *Start)
	want   string
}

// checkGate starts the primary 0a, with a copy that is as recent as its replica's.
func checkGate(t *testing.T, rows []gateRow) {
	for _, row := range rows {
		t.Run(row.name, func(t *testing.T) {
			s := healthy(3, 1)
			me := Start{ID: "0a", IP: "ip-0a", Epoch: 1, Slots: s.node("0a").Slots, Replicas: 1, Files: row.files, Waited: row.waited}
			s.pods["0b"].Copy = Copy{"h", 1e6, time.Unix(1000, 0)}
			if row.files > Unloadable {
				me.Copy = s.pods["0b"].Copy
			}
			s.stop("0a")
			if row.setUp != nil {
				row.setUp(s, &me)
			}
			if got := Gate(me, s.others("0a")); brief(got) != row.want {
				t.Errorf("got %s (%s), want %s", brief(got), got.Message, row.want)
			}
		})
	}
}

func restarted(s *scene, _ *Start) { s.node("0b").Linked = false }
func away(s *scene, _ *Start)      { s.stop("0b") }
func alone(s *scene, me *Start) {
	s.stop("0b")
	me.Replicas, me.Alone = 0, true
	s.each(func(p *Pod) {
		if p.Node != nil {
			delete(p.Node.Peers, "0b")
		}
	})
}

func replaced(s *scene, me *Start) { *s.node("0b") = Node{Slots: Span(0, 5461), Epoch: 2, Keys: 1} }

func all(changes ...func(*scene, *Start)) func(*scene, *Start) {
	return func(s *scene, me *Start) {
		for _, change := range changes {
			change(s, me)
		}
	}
}

func TestGate(t *testing.T) {
	fresh := func(_ *scene, me *Start) { *me = Start{IP: me.IP} }
	checkGate(t, []gateRow{
		{"no files", NoFiles, 0, nil, "Promote 0b"},
		{"a stale snapshot", Snapshot, 0, nil, "Promote 0b"},
		{"a log that may lack its end", Log, 0, nil, "Promote 0b"},
		{"an orderly stop", Complete, 0, nil, "Done"},
		{"the replica restarted too", Log, 0, restarted, "Done"},
		{"and alone has data", NoFiles, 0, restarted, "Promote 0b"},
		{"the replica never synced", NoFiles, 0, func(s *scene, _ *Start) { s.node("0b").Linked, s.node("0b").Keys = false, 0 }, "Done, and empty"},
		{"the replica is away", Log, 0, away, "Wait PrimaryDown"},
		{"for long", Log, ElectionTime, away, "Done"},
		{"with the only copy", NoFiles, time.Hour, away, "Wait PrimaryDown"},
		{"there is no replica", NoFiles, 0, alone, "Done, and empty"},
		{"no majority", NoFiles, 0, func(s *scene, _ *Start) { s.stop("1a") }, "Wait PrimaryDown"},
		{"no majority for long", NoFiles, ElectionTime, func(s *scene, _ *Start) { s.stop("1a") }, "Takeover 0b"},
		{"already replaced", NoFiles, 0, replaced, "Done"},
		{"a new node at the primary's address", NoFiles, 0, fresh, "Promote 0b"},
		{"whose replica is empty", NoFiles, 0, func(s *scene, me *Start) { fresh(s, me); restarted(s, me); s.node("0b").Keys = 0 }, "Detach 0b"},
		{"another shard's node there", Complete, 0, func(s *scene, me *Start) { restarted(s, me); me.ID, me.Shard = "9a", 9 }, "Wait PrimaryDown"},
		{"a new node elsewhere", NoFiles, 0, func(_ *scene, me *Start) { *me = Start{IP: "new"} }, "Done"},
	})
}

func TestGateLetsTheBestCopyWin(t *testing.T) {
	cut := func(_ *scene, me *Start) { me.Missing, me.Copy.Offset = 30, me.Copy.Offset-30 }
	older := func(_ *scene, me *Start) { me.Copy.Offset -= 2 * pingBytes }
	lagging := func(s *scene, _ *Start) { s.pods["0b"].Copy.Offset -= 100 }
	held := func(phase Phase, damaged bool) func(*scene, *Start) {
		return func(s *scene, _ *Start) {
			s.stop("0b")
			if p := s.pods["0b"]; damaged {
				p.Phase, p.ID, p.Damaged, p.Copy = phase, "0b", true, Copy{}
			} else {
				p.Phase, p.ID = phase, "0b"
			}
		}
	}
	history := func(age time.Duration) func(*scene, *Start) {
		return func(_ *scene, me *Start) { me.Copy = Copy{"other", 5, me.Copy.At.Add(-age)} }
	}
	replica := func(_ *scene, me *Start) { me.Slots, me.Inherits = nil, me.Slots }
	full := func(_ *scene, me *Start) { me.Full = true }
	checkGate(t, []gateRow{
		{"a log that was cut", Short, 0, all(restarted, cut), "Promote 0b"},
		{"by a power cut", Log, 0, all(restarted, cut), "Promote 0b"},
		{"and is still the better copy", Log, 0, all(restarted, cut, lagging), "Done"},
		{"which a person must accept", Short, ElectionTime, all(restarted, cut, lagging), "Hold FilesDamaged"},
		{"whole files that are older", Complete, 0, all(restarted, older), "Promote 0b"},
		{"or only lack pings", Complete, 0, all(restarted, func(_ *scene, me *Start) { me.Copy.Offset -= 28 }), "Done"},
		{"from an earlier history", Complete, 0, all(restarted, history(time.Hour)), "Promote 0b"},
		{"from a later one", Complete, 0, all(restarted, history(-time.Hour)), "Done"},
		{"a better copy is still loading", Complete, time.Hour, all(older, held(Starting, false)), "Wait PrimaryDown"},
		{"no better one is", Complete, 0, held(Starting, false), "Done"},
		{"a better one may turn up", Complete, 0, away, "Wait PrimaryDown"},
		{"corrupt files", Unloadable, 0, restarted, "Promote 0b"},
		{"are set aside once replaced", Unloadable, 0, replaced, "SetAside, as 0a"},
		{"without the claim that would win the slots back", Unloadable, 0, all(replaced, func(_ *scene, me *Start) { me.Epoch = 3 }), "SetAside, as a new node"},
		{"and never while the replica is away", Unloadable, time.Hour, away, "Hold FilesDamaged"},
		{"nor as the only copy", Unloadable, time.Hour, alone, "Hold FilesDamaged"},
		{"a replica's, while its primary is down", Unloadable, time.Hour, all(away, replica), "Hold FilesDamaged"},
		{"and once that runs", Unloadable, 0, all(replaced, replica), "SetAside, as 0a"},
		{"no files, beside a replica's damaged ones", NoFiles, time.Hour, held(Gated, true), "Wait PrimaryDown"},
		{"a full volume", Complete, 0, all(restarted, full), "Promote 0b"},
		{"with the better copy", Complete, 0, all(restarted, full, history(-time.Hour)), "Hold VolumeFull"},
	})
}

func TestGateComparesLogsThatHaveNoRecord(t *testing.T) {
	// Each word is two bytes, and so one write. The replica's log ends at second 1000.
	logs := func(began int64, ours, theirs string, torn bool) func(*scene, *Start) {
		return func(s *scene, me *Start) {
			restarted(s, me)
			writes := func(words string) []byte { return []byte(strings.ReplaceAll(words, " ", "")) }
			me.Copy, me.Log = Copy{}, AOF{Began: time.Unix(began, 0), Ended: time.Unix(2000, 0), Writes: writes(ours), Torn: torn}
			s.pods["0b"].Log = AOF{Began: time.Unix(500, 0), Ended: time.Unix(1000, 0), Writes: writes(theirs)}
		}
	}
	counts := func(ours, theirs int) func(*scene, *Start) {
		return func(s *scene, me *Start) { me.Log.Count, s.pods["0b"].Log.Count = ours, theirs }
	}
	noRecord := func(s *scene, _ *Start) { s.pods["0b"].Copy = Copy{} }
	behindBy := func(bytes int64) func(*scene, *Start) {
		return func(s *scene, me *Start) { me.Copy = s.pods["0b"].Copy; me.Copy.Offset -= bytes }
	}
	loading := func(s *scene, _ *Start) { s.stop("0b"); s.pods["0b"].Phase, s.pods["0b"].ID = Starting, "0b" }
	checkGate(t, []gateRow{
		{"the same writes", Complete, 0, logs(0, "w1 w2 w3 w4", "w3 w4", false), "Done"},
		{"on volumes of the first release", Complete, 0, all(logs(0, "w1 w2 w3 w4", "w3 w4", false), noRecord), "Done"},
		{"more writes", Complete, 0, logs(0, "w1 w2 w3 w4", "w2 w3", false), "Done"},
		{"and a torn end", Log, 0, logs(0, "w1 w2 w3 w4", "w2 w3", true), "Done"},
		{"fewer writes", Complete, 0, logs(0, "w1 w2 w3", "w3 w4", false), "Promote 0b"},
		{"and no record on either", Complete, 0, all(logs(0, "w1 w2 w3", "w3 w4", false), noRecord), "Promote 0b"},
		{"a loss that pings hide in the offsets", Short, 0,
			all(logs(0, "w1 w2 w3", "w3 w4", false), behindBy(-14), func(_ *scene, me *Start) { me.Missing = 84 }), "Promote 0b"},
		{"no writes", Complete, 0, logs(0, "", "w3 w4", false), "Promote 0b"},
		{"a rewrite after the replica's end", Complete, 0, logs(1500, "w8 w9", "w3 w4", true), "Done"},
		{"one in that second", Complete, 0, logs(1000, "w8 w9", "w3 w4", false), "Done"},
		{"one among its last writes", Complete, 0, logs(900, "w4 w5", "w3 w4", false), "Done"},
		{"writes that repeat, and a torn end", Complete, 0, logs(0, "w1 w1 w1 w1", "w1 w1", true), "Promote 0b"},
		{"or fewer of them in a longer time", Complete, 0, all(logs(0, "w1 w1 w1", "w1 w1", false), counts(3, 4)), "Promote 0b"},
		{"but not in a shorter one", Complete, 0, all(logs(600, "w1 w1 w1", "w1 w1", false), counts(3, 4)), "Done"},
		{"a replica with only a base file", Complete, 0, logs(0, "w1 w2", "", false), "Done"},
		{"against a torn end", Complete, 0, logs(0, "w1 w2", "", true), "Promote 0b"},
		{"against an older base file", Complete, 0, logs(0, "", "", false), "Promote 0b"},
		{"a replica that is still loading", Complete, time.Hour, all(logs(0, "w1", "", false), loading), "Wait PrimaryDown"},
		{"offsets that differ by a ping", Log, 0, all(logs(0, "w1 w2", "w1 w2", false), behindBy(28)), "Done"},
		{"or by a short write", Log, 0, all(logs(0, "w1", "w1 w2", false), behindBy(28)), "Promote 0b"},
	})
}

func TestGateStartsNoNodeWithDataAndNoIdentity(t *testing.T) {
	spare := func(_ *scene, me *Start) { me.TableLost, me.HasSpare = true, true }
	onlyID := func(_ *scene, me *Start) { me.TableLost, me.Slots, me.Epoch = true, nil, 0 }
	noTrace := all(onlyID, func(_ *scene, me *Start) { me.ID = "" })
	checkGate(t, []gateRow{
		{"a spare", Log, 0, spare, "Recover 0a from the spare"},
		{"one from before a failover", Log, 0, all(alone, spare, func(_ *scene, me *Start) { me.Slots, me.Epoch = nil, 0 }), "Recover 0a from 1a"},
		{"no peer runs yet", Log, 0, all(spare, func(s *scene, _ *Start) { s.stop("0b", "1a", "1b", "2a", "2b") }), "Wait FilesDamaged"},
		{"for long", Log, ElectionTime, all(spare, func(s *scene, _ *Start) { s.stop("0b", "1a", "1b", "2a", "2b") }), "Recover 0a from the spare"},
		{"only the ID", Log, 0, all(alone, onlyID), "Recover 0a from 1a"},
		{"no trace, and no other that it can be", Log, 0, all(alone, noTrace), "Recover 0a from 1a"},
		{"or two that it can be", Log, time.Hour, all(alone, noTrace, func(s *scene, _ *Start) { s.stop("1a", "1b") }), "Hold FilesDamaged"},
		{"no trace, and a replica", Log, time.Hour, noTrace, "Hold FilesDamaged"},
		{"no trace, and the shard is served", Log, 0, all(replaced, noTrace), "SetAside, as a new node"},
	})
}
