package redisproxy

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/bitspan/bitspan/internal/controlapi"
	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

const snapshotKey = "snapshot.json"

// nextSnapshot returns last if it is current and its serial is not below held,
// the highest that a proxy holds. A new serial is no less than the time, so
// that none is used twice if the ConfigMap is lost.
func nextSnapshot(last *controlapi.Snapshot, seen *observation, held uint64, now time.Time) (*controlapi.Snapshot, error) {
	selected, err := selectPolicy(last.GetPolicy(), seen.policies)
	if err != nil {
		return nil, err
	}
	next := &controlapi.Snapshot{
		Serial:    last.GetSerial(),
		Policy:    selected,
		NodeZones: nodeZones(seen.cluster),
		HostZones: hostZones(seen.hosts),
	}
	if next.GetSerial() >= max(held, 1) && proto.Equal(next, last) {
		return last, nil
	}
	next.Serial = max(last.GetSerial()+1, held+1, uint64(max(now.UnixMilli(), 0)))
	return next, nil
}

func nodeZones(cluster *v1alpha1.RedisCluster) map[string]string {
	if cluster == nil {
		return nil
	}
	zones := map[string]string{}
	for _, shard := range cluster.Status.Topology {
		if shard.Primary != nil && shard.Primary.Zone != "" {
			zones[shard.Primary.ID] = shard.Primary.Zone
		}
		for _, replica := range shard.Replicas {
			if replica.Zone != "" {
				zones[replica.ID] = replica.Zone
			}
		}
	}
	return zones
}

// hostZones covers every host, since a proxy may start on any while the operator is away.
func hostZones(hosts []corev1.Node) map[string]string {
	zones := map[string]string{}
	for i := range hosts {
		if zone := hosts[i].Labels[corev1.LabelTopologyZone]; zone != "" {
			zones[hosts[i].Name] = zone
		}
	}
	return zones
}

// storeSnapshot comes before any push, so that no proxy holds what a new pod could not read.
func (r *Reconciler) storeSnapshot(ctx context.Context, seen *observation, held uint64) (*controlapi.Snapshot, error) {
	var next *controlapi.Snapshot
	meta := owned(seen.proxy, snapshotSuffix)
	stored := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: meta.Namespace, Name: meta.Name}}
	_, err := controllerutil.CreateOrUpdate(ctx, r.client, stored, func() (err error) {
		if err := checkOwner(seen.proxy, "ConfigMap", stored); err != nil {
			return err
		}
		stored.Labels, stored.OwnerReferences = labels.Merge(stored.Labels, meta.Labels), meta.OwnerReferences
		last := &controlapi.Snapshot{}
		if text, ok := stored.Data[snapshotKey]; ok {
			if err := protojson.Unmarshal([]byte(text), last); err != nil {
				log.FromContext(ctx).Error(err, "replacing an unreadable snapshot", "configMap", stored.Name)
				last = &controlapi.Snapshot{}
			}
		}
		if next, err = nextSnapshot(last, seen, held, time.Now()); err != nil || next == last {
			return err
		}
		text, err := protojson.Marshal(next)
		stored.Data = map[string]string{snapshotKey: string(text)}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("store the snapshot: %w", err)
	}
	return next, nil
}
