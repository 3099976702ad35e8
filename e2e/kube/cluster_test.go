//go:build kube

package kube

import (
	"strings"
	"testing"
)

func TestClusterTakesPlannedChanges(t *testing.T) {
	t.Parallel()
	r := newRig(t, "cluster.image=redis:8.6.2")
	r.run("LiveSettingsRestartNothing", takesLiveSettingsWithoutRestart)
	r.run("DeletedPrimaryFailsOverFirst", deletedPrimaryFailsOverFirst)
	r.run("RefusesMaxMemoryAboveTheLimit", refusesMaxMemoryAboveLimit)
	r.run("SizeThatTookNoEffectIsTakenBack", sizeThatTookNoEffectIsTakenBack)
	r.run("SettingThatAClientChangesIsPutBack", changedSettingIsPutBack)
	r.run("RollsToNewImage", rollsToNewImage)
	r.run("ScalesOutAndIn", scalesOutAndIn("Atomic"))
}

func TestClusterHeals(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	heals(r)
	survivesDamage(r)
	r.run("PasswordsRotate", passwordsRotate)
	r.run("UsersComeAndGo", usersComeAndGo)
}

func heals(r rig) {
	r.run("KilledPrimaryWithoutPersistence", killedPrimaryWithoutPersistenceSparesReplica)
	r.run("LostVolumes", lostVolumesRejoinAsReplicas)
}

func survivesDamage(r rig) {
	r.run("StaleReplicasWithEmptiedTables", staleReplicasWithEmptiedTablesClaimNothing)
	r.run("LogCutWhileEveryPodIsStopped", cutLogYieldsToCompleteReplica(true))
	r.run("CorruptFilesWhereAPeerHasTheData", corruptFilesAreSetAside)
}

func TestBadClusterIsRefusedNamingTheField(t *testing.T) {
	t.Parallel()
	n := NewNamespace(t)
	manifest := func(name, spec string) string {
		return "apiVersion: bitspan.dev/v1alpha1\nkind: RedisCluster\nmetadata: {name: " + name + "}\nspec: {" + spec + "}"
	}
	n.Apply(manifest("old", `paused: true, storage: {size: 8Gi}`))
	n.Kubectl("patch", "rediscluster/old", "--subresource=status", "--type=merge", "--patch", `{"status":{"storageSize":"8Gi"}}`)
	for _, bad := range []struct{ name, spec, want string }{
		{"new", `shards: 2`, "spec.shards"},
		{"new", `replicasPerShard: -1`, "spec.replicasPerShard"},
		{"new", `image: "redis 8"`, "spec.image"},
		{"new", `config: {requirepass: x}`, "owns the setting requirepass"},
		{"new", `config: {hz: "10", cluster-announce-ip: 10.0.0.1}`, "owns the setting cluster-announce-ip"},
		{"new", `config: {slaveof: "host 1"}`, "owns the setting slaveof"},
		{"new", `config: {REQUIREPASS: x}`, "spec.config"},
		{"new", `config: {"hz 10\nport": "1"}`, "spec.config"},
		{"new", `config: {hz: "10\nrequirepass x"}`, "must be one line"},
		{"new", `config: {hz: "10\rrequirepass x"}`, "hz"},
		{"new", `users: [{name: bitspan-proxy, rules: +@all, passwordSecretRef: {name: s}}]`, "spec.users[0].name"},
		{"new", `users: [{name: app, rules: "+@all NOPASS", passwordSecretRef: {name: s}}]`, "spec.users[0].rules"},
		{"new", `users: [{name: app, rules: "+@all\nuser x on", passwordSecretRef: {name: s}}]`, "spec.users[0].rules"},
		{"new", `users: [{name: app, rules: +@all}]`, "spec.users[0].passwordSecretRef"},
		{"new", `storage: {size: "0"}`, "spec.storage.size"},
		{"9lives", ``, "metadata.name"},
		{strings.Repeat("a", 41), ``, "metadata.name"},
		{"old", `storage: {size: 8000Mi}`, "size cannot shrink"},
		{"old", ``, "size cannot shrink"},
		{"old", `storage: {size: 8Gi, ephemeral: true}`, "spec.storage.ephemeral"},
		{"old", `storage: {size: 8Gi, storageClassName: fast}`, "spec.storage.storageClassName"},
		{"old", `storage: {size: 8Gi}, tls: {}`, "spec.tls"},
	} {
		if _, err := n.TryKubectl(manifest(bad.name, bad.spec), "apply", "--filename=-"); err == nil || !strings.Contains(err.Error(), bad.want) {
			t.Errorf("%s {%s}: want a refusal with %q, have %v", bad.name, bad.spec, bad.want, err)
		}
	}
	n.Apply(manifest("old", `paused: true, storage: {size: 9Gi}, config: {save: "60 1", notify-keyspace-events: ""}, users: [{name: default, rules: "~* +@read"}]`))
}
