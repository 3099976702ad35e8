package step

import "testing"

func TestBackupsStopsAndRestores(t *testing.T) {
	backup := func(s *scene) { s.seen.Backup = "nightly" }
	stopped := func(s *scene) { s.want.Stopped = true }
	noPods := func(s *scene) {
		for i := range s.seen.Shards {
			s.seen.Shards[i].Size, s.seen.Shards[i].Pods = 0, nil
		}
	}
	blank := func(s *scene) {
		s.seen.Formed = false
		for _, p := range s.pods {
			p.Node, p.ID, p.Phase = nil, "", Starting
		}
	}
	shards := func(n int) func(*scene) { return func(s *scene) { s.want.Shards = n } }
	outdated := func(s *scene) { s.pods["1b"].Outdated = true }
	halfMoved := func(s *scene) { s.node("1a").Importing = []OpenSlot{{0, "0a"}} }
	type changes = []func(*scene)
	for name, c := range map[string]struct {
		decide  func(Spec, Observation) Step
		changes changes
		kind    Kind
		reason  string
	}{
		"a backup leaves a cluster Ready": {Next, changes{backup}, Done, ReasonReady},
		"no slot moves during a backup":   {Next, changes{backup, shards(3)}, Wait, ReasonBackingUp},
		"no pod rolls during a backup":    {Next, changes{backup, outdated}, Wait, ReasonBackingUp},
		"no pod goes during a backup":     {Next, changes{backup, func(s *scene) { s.want.Replicas = 0 }}, Wait, ReasonBackingUp},
		"pods are added during a backup":  {Next, changes{backup, shards(5)}, Grow, ReasonCreatingPods},
		"a backup lets a move end":        {Next, changes{backup, halfMoved}, Move, ReasonClosingSlots},

		"stop":                       {Next, changes{stopped, shards(5)}, Stop, ReasonStopping},
		"stop after a backup":        {Next, changes{stopped, backup}, Wait, ReasonBackingUp},
		"stop after a move":          {Next, changes{stopped, halfMoved}, Move, ReasonClosingSlots},
		"stop with no files":         {Next, changes{stopped, func(s *scene) { s.pods["2a"].Saves = false }}, Hold, ReasonStopWouldErase},
		"stop with a deleted volume": {Next, changes{stopped, func(s *scene) { s.pods["2a"].LosesVolume = true }}, Hold, ReasonStopWouldErase},
		"stopped":                    {Next, changes{stopped, noPods}, Done, ReasonStopped},
		"start again":                {Next, changes{noPods}, Grow, ReasonCreatingPods},

		"restore into waiting pods":  {BeforeRestore, changes{blank}, Done, ""},
		"restore of more shards":     {BeforeRestore, changes{blank, shards(5)}, Grow, ReasonCreatingPods},
		"restore with a mended spec": {BeforeRestore, changes{blank, outdated}, Restart, ReasonRolling},
		"restore with a silent pod":  {BeforeRestore, changes{blank, func(s *scene) { s.pods["3b"].Phase = Silent }}, Wait, ReasonWaitingForPods},
	} {
		s := healthy(4, 1)
		for _, change := range c.changes {
			change(s)
		}
		if got := c.decide(s.want, s.seen); got.Kind != c.kind || got.Reason != c.reason {
			t.Errorf("%s: got %s, %s: %s", name, got.Kind, got.Reason, got.Message)
		}
	}

	s := healthy(3, 1)
	noPods(s)
	if gaps := Summarize(s.seen).Gaps; len(gaps) != 1 || gaps[0].Lost {
		t.Errorf("a stopped cluster has the gaps %+v", gaps)
	}
}

func TestSlotsOfManyDatabasesMoveTheLegacyWay(t *testing.T) {
	for _, many := range []bool{false, true} {
		s := healthy(4, 0)
		s.want.Shards, s.node("3a").ManyDatabases = 3, many
		if got := Next(s.want, s.seen); got.Kind != Move || got.Atomic == many {
			t.Errorf("with many databases %t, the step is %+v", many, got)
		}
	}
}

func TestTargetTakesSlotsOnlyOnceItKnowsTheSourcesEpoch(t *testing.T) {
	for name, row := range map[string]struct {
		heard, target, third int64
		want                 bool
	}{
		"known and unique":    {5, 2, 3, true},
		"not heard yet":       {4, 2, 3, false},
		"shared with it":      {5, 5, 3, false},
		"shared with a third": {5, 6, 5, false},
	} {
		source := &Node{Epoch: 5, Peers: map[string]Peer{"replica": {IP: "r", PrimaryID: "source", Epoch: 5}}}
		target := &Node{Epoch: row.target, Peers: map[string]Peer{"source": {IP: "s", Epoch: row.heard}, "third": {IP: "t", Epoch: row.third}}}
		if got := CanOutrank(target, source, "source"); got != row.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}

func TestClusterIsNotReadyWhileAPrimaryAnswersClusterDown(t *testing.T) {
	s := healthy(3, 1)
	s.node("1a").Down = true
	if got := Next(s.want, s.seen); got.Kind != Wait || got.Reason != ReasonSettling {
		t.Errorf("got %s: %s", got.Kind, got.Message)
	}
}
