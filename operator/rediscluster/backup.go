package rediscluster

import (
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/bitspan/bitspan/operator/api/v1alpha1"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/redisbackup"
)

const reasonBadSchedule = "BadSchedule"

// transferCertificate is nil for a cluster that has no use for the agents' API, which then admits nobody.
func (p *pass) transferCertificate(ctx context.Context) (*node.Certificate, error) {
	if p.cluster.Spec.Backup == nil && !p.restoring() {
		return nil, nil
	}
	return redisbackup.EnsureCertificates(ctx, p.client, func(suffix string) metav1.ObjectMeta { return owned(p.cluster, p.cluster.Name+suffix) })
}

// oldAgent names a pod whose agent can neither back up nor restore, if there is one.
func (p *pass) oldAgent() string {
	for _, name := range slices.Sorted(maps.Keys(p.reports)) {
		if !p.reports[name].Transfers() {
			return name
		}
	}
	return ""
}

// admitBackup gives a backup its turn. The status says so before the step is taken, and no step is under way
// then, so no planned change begins after the backup has seen it.
func (p *pass) admitBackup(ctx context.Context) error {
	var backups v1alpha1.RedisBackupList
	if p.cluster.Spec.Backup != nil {
		if err := p.client.List(ctx, &backups, client.InNamespace(p.cluster.Namespace)); err != nil {
			return err
		}
		if _, err := redisbackup.Schedule(p.cluster); err != nil {
			p.problem(reasonBadSchedule, "%v", err)
		}
	}
	turn := redisbackup.Turn(p.cluster, backups.Items)
	old := p.oldAgent()
	if old != "" && p.cluster.Spec.Backup != nil && !p.isOutdated(old) {
		p.problem(redisbackup.ReasonAgentTooOld, "%s", redisbackup.AgentTooOld(p.cluster, old))
	}
	// A backup would keep an old agent from being replaced.
	if old != "" || !p.saved.Formed || p.cluster.RestoreStage() == v1alpha1.RestoreLoading {
		turn = ""
	}
	p.cluster.Status.Backup, p.seen.Backup = turn, turn
	return nil
}

func (p *pass) isOutdated(name string) bool {
	return p.pods[name].Annotations[annotationTemplate] != templateRevision(p.cluster)
}
