package rediscluster

import (
	"bytes"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
	"github.com/bitspan/bitspan/operator/workload"
)

func TestRotationOverlapsOldAndNew(t *testing.T) {
	const overlap, notice = 100, 10
	var r rotation
	for _, stage := range []struct {
		second           int64
		want             string
		applied          bool
		active, accepted string
	}{
		{0, "a", false, "a", "a"},
		{1, "b", true, "a", "ab"},
		{5, "b", true, "a", "ab"},    // too soon
		{500, "b", false, "a", "ab"}, // some node lacks it
		{501, "b", true, "b", "ba"},
		{502, "c", true, "b", "bca"},
		{503, "b", true, "b", "bac"}, // taken back, though a client may have it already
		{601, "b", true, "b", "bc"},
		{603, "b", true, "b", "b"},
	} {
		r.advance([]byte(stage.want), notice*time.Second, clock{time.Unix(stage.second, 0), overlap * time.Second, stage.applied})
		if accepted := bytes.Join(r.accepted(), nil); string(r.Active) != stage.active || string(accepted) != stage.accepted {
			t.Fatalf("%+v: %s is active, and %s are accepted", stage, r.Active, accepted)
		}
	}
}

func TestPasswordFromAFileWorksWithAndWithoutItsLineEnd(t *testing.T) {
	clean := hashes([][]byte{[]byte("pass word")})
	for _, saved := range []string{"pass word\n", "pass word\r\n", "\ufeffpass word\r\n"} {
		if got := hashes([][]byte{[]byte(saved)}); len(got) != 2 || !slices.Contains(got, clean[0]) {
			t.Errorf("%q gives %v", saved, got)
		}
	}
}

func example() *v1alpha1.RedisCluster {
	return &v1alpha1.RedisCluster{
		ObjectMeta: metav1.ObjectMeta{Name: "demo", Namespace: "default"},
		Spec: v1alpha1.RedisClusterSpec{
			Image: "redis:8.8.0", Shards: 3, ReplicasPerShard: new(int32(1)), Storage: v1alpha1.ClusterStorage{Size: new(resource.MustParse("1Gi"))},
		},
	}
}

func TestUpgradingTheOperatorRestartsNoPod(t *testing.T) {
	revision := func(c *v1alpha1.RedisCluster, operator string, pods map[string]*corev1.Pod) string {
		(&pass{Reconciler: &Reconciler{image: workload.Image{Name: operator}}, cluster: c, objects: objects{pods: pods}}).pinAgentImage()
		return templateRevision(c)
	}
	c := example()
	first := revision(c, "bitspan:1", nil)
	pods := map[string]*corev1.Pod{"demo-shard-0-0": {Spec: podTemplate(c, 0, workload.Image{}).Spec}}
	if revision(c, "bitspan:2", nil) != first || revision(example(), "bitspan:2", pods) != first {
		t.Error("a new operator has changed the pods")
	}
	c.Spec.AgentImage = "bitspan:2"
	if revision(c, "bitspan:2", pods) == first {
		t.Error("spec.agentImage has not changed the pods")
	}
}

func TestNoEvictionMayEraseAShard(t *testing.T) {
	for _, row := range []struct {
		pods      int
		ephemeral bool
		config    map[string]v1alpha1.ConfigValue
		want      int
	}{
		{2, true, nil, 1},
		{1, false, nil, 1},
		{1, false, map[string]v1alpha1.ConfigValue{"appendonly": "no"}, 1},
		{1, false, map[string]v1alpha1.ConfigValue{"appendonly": "no", "save": ""}, 0},
		{1, true, nil, 0},
	} {
		c := example()
		c.Spec.Storage.Ephemeral, c.Spec.Config = row.ephemeral, row.config
		if got := disruptionBudget(c, statefulSet(c, 0, row.pods, workload.Image{})).Spec.MaxUnavailable.IntValue(); got != row.want {
			t.Errorf("%+v allows %d evictions", row, got)
		}
	}
}

func TestConsentToOneLossIsNoConsentToTheNext(t *testing.T) {
	outage := func(second int64) *v1alpha1.RedisClusterStatus {
		return &v1alpha1.RedisClusterStatus{Conditions: []metav1.Condition{{
			Type: v1alpha1.ClusterAvailable, Status: metav1.ConditionFalse, LastTransitionTime: metav1.Unix(second, 0),
		}}}
	}
	p := &pass{cluster: example(), saved: outage(1000)}
	p.cluster.Spec.AbandonSlots = []string{gapID(p.saved, step.Gap{Owner: step.Unowned})}
	if len(p.wanted().Abandoned) != 1 {
		t.Error("the consent does not hold for its own outage")
	}
	p.saved = outage(2000)
	if len(p.wanted().Abandoned) != 0 {
		t.Error("the consent holds for a later outage")
	}
}

func TestWhatAgentsDoByThemselvesIsToldOnce(t *testing.T) {
	recorder := events.NewFakeRecorder(10)
	p := &pass{Reconciler: &Reconciler{events: recorder}, cluster: example()}
	p.cluster.Status.Formed = true
	p.pods = map[string]*corev1.Pod{"a": {ObjectMeta: metav1.ObjectMeta{DeletionTimestamp: new(metav1.Now())}}}
	emptied := time.Unix(1000, 5)
	for _, turn := range []struct {
		primary   string
		emptiedAt time.Time
		want      string
	}{
		{"a", time.Time{}, "Normal NewPrimary a is now the primary of shard 0"},
		{"a", time.Time{}, ""},
		{"b", time.Time{}, "Normal NewPrimary b is now the primary of shard 0, in place of a, which is stopping"},
		{"b", emptied, "Warning RestartedEmpty shard 0 has lost its keys: its primary restarted, and no file and no replica had them"},
		{"b", emptied, ""},
		{"b", time.Time{}, ""},
	} {
		p.saved = p.cluster.Status.DeepCopy()
		p.seen.Shards = []step.Shard{{Size: 1, Pods: []*step.Pod{{Name: turn.primary, ID: turn.primary, Node: &step.Node{Slots: step.AllSlots()}}}}}
		p.reports = map[string]*node.Report{turn.primary: {EmptiedAt: turn.emptiedAt}}
		p.reportTopology(step.Summarize(p.seen))
		p.announceShards()
		got := ""
		for len(recorder.Events) > 0 {
			got += <-recorder.Events
		}
		if got != turn.want {
			t.Errorf("%+v: the events are %q", turn, got)
		}
	}
	if at := p.cluster.Status.Topology[0].EmptiedAt; at == nil || at.Unix() != emptied.Unix() {
		t.Errorf("once the agent has forgotten, the status has %v", at)
	}
}

func TestInjectedContainersAreNotTakenForTheAgent(t *testing.T) {
	c := example()
	c.Status.AgentImage = "bitspan:1"
	spec := podTemplate(c, 0, workload.Image{}).Spec
	spec.InitContainers = slices.Insert(spec.InitContainers, 0, corev1.Container{Name: "mesh", Image: "mesh:1"})
	p := &pass{Reconciler: &Reconciler{}, cluster: example(), objects: objects{pods: map[string]*corev1.Pod{"a": {Spec: spec}}}}
	p.pinAgentImage()
	if p.cluster.Status.AgentImage != "bitspan:1" {
		t.Errorf("the agent's image is %s", p.cluster.Status.AgentImage)
	}
}

func TestMaxMemoryAboveTheLimitIsRefused(t *testing.T) {
	for _, row := range []struct{ limit, had, asked, want string }{
		{"", "", "1gb", "1gb"},
		{"", "", "1025MB", ""},
		{"", "500mb", "2g", "500mb"},
		{"100Mi", "500mb", "500mb", ""},
		{"1G", "", "1000000k", "1000000k"},
		{"1G", "", "1000000001", ""},
		{"0", "", "64gb", "64gb"},
		{"", "", "lots", "lots"}, // the server refuses that
	} {
		p := &pass{cluster: example(), secret: &nodesSecret{settings: &node.Settings{Config: map[string]string{"maxmemory": row.had}}}}
		if row.limit != "" {
			p.cluster.Spec.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse(row.limit)}
		}
		config := map[string]string{"maxmemory": row.asked}
		p.limitMaxMemory(config)
		if config["maxmemory"] != row.want || (len(p.problems) == 0) != (row.asked == row.want) {
			t.Errorf("%+v gives %v, and the problems %v", row, config, p.problems)
		}
	}
}

func TestShardThatStaysDownIsDegradedWhateverTheStep(t *testing.T) {
	for _, row := range []struct {
		formed bool
		down   time.Duration
		kind   step.Kind
		want   bool
	}{
		{true, outageTime - time.Second, step.Wait, false},
		{true, outageTime, step.Wait, true},
		{true, outageTime, step.Meet, true},
		{false, outageTime, step.Wait, false},
		{false, formingTime, step.Wait, true},
	} {
		p := &pass{history: &history{}, cluster: example(), now: time.Unix(1000, 0).Add(row.down), secret: &nodesSecret{settings: &node.Settings{}}}
		p.cluster.Status = v1alpha1.RedisClusterStatus{Formed: row.formed, Conditions: []metav1.Condition{{
			Type: v1alpha1.ClusterAvailable, Status: metav1.ConditionFalse, LastTransitionTime: metav1.Unix(1000, 0),
		}}}
		p.reportProgress(step.Step{Kind: row.kind, Reason: step.ReasonPrimaryDown})
		if got := meta.IsStatusConditionTrue(p.cluster.Status.Conditions, v1alpha1.ClusterDegraded); got != row.want {
			t.Errorf("%+v: Degraded is %t", row, got)
		}
	}
}

func TestEachNoticeHasOneEvent(t *testing.T) {
	recorder := events.NewFakeRecorder(10)
	p := &pass{Reconciler: &Reconciler{events: recorder}, history: &history{}, cluster: example(), now: time.Now()}
	p.pods, p.reports = map[string]*corev1.Pod{"a": {}}, map[string]*node.Report{"a": {}}
	for _, turn := range []struct {
		age    time.Duration
		events int
	}{{2 * noticeLife, 0}, {time.Minute, 1}, {0, 2}} {
		p.reports["a"].Notices = append(p.reports["a"].Notices, node.Notice{At: p.now.Add(-turn.age), Reason: "Some"})
		p.announceNotices()
		p.announceNotices()
		if len(recorder.Events) != turn.events {
			t.Errorf("%+v: there are %d", turn, len(recorder.Events))
		}
	}
}
