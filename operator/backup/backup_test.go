package backup_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/agentapi"
	"github.com/bitspan/bitspan/operator/backup"
)

// TestBackups shares one store, which takes seconds to start.
func TestBackups(t *testing.T) {
	b := newBucket(t)
	for _, engine := range harness.Engines {
		b.run("ShowOneInstantOfTheWholeCluster/"+string(engine), showOneInstant(engine))
	}
	b.run("GiveBackNoHalfOfATransaction", giveBackNoHalfTransaction)
	b.run("ComeFromAPrimaryWhoseReplicaIsBehind", comeFromPrimaryWhoseReplicaIsBehind)
	b.run("FailWithNoManifest", failWithNoManifest)
	b.run("AreRefusedIfDamaged", areRefusedIfDamaged)
	b.run("AreRemovedWithNothingElse", areRemovedWithNothingElse)
	b.run("PassThroughBoundedMemory", passThroughBoundedMemory)
	b.run("UseOnlyAnIdentityThatThePodWasGiven", useOnlyGivenIdentity)
	b.run("TrustAnEndpointsOwnAuthority", trustOwnAuthority)
}

// One client raises a counter on each shard in turn. At any one instant, they fall from the first shard to the
// last, by at most 1 in all.
func showOneInstant(engine harness.Engine) func(bucket) {
	return func(b bucket) {
		r := b.newRig(harness.Options{Engine: engine, Replicas: 1})
		primaries := r.cluster.Primaries(b)
		var keys []string
		for _, primary := range primaries {
			keys = append(keys, r.cluster.KeyOn(b, primary, "count"))
		}
		var rounds atomic.Int64
		var writing sync.WaitGroup
		ctx, stop := context.WithCancel(b.Context())
		defer writing.Wait()
		defer stop()
		writing.Go(func() {
			for ; ctx.Err() == nil; rounds.Add(1) {
				for i, primary := range primaries {
					if err := primary.Client().Incr(b.Context(), keys[i]).Err(); err != nil {
						b.Error(err)
						return
					}
				}
			}
		})
		harness.Until(b, "the counters exist", func() bool { return rounds.Load() > 0 })
		r.cluster.AwaitReplicas(b)

		for range 3 {
			acknowledged := rounds.Load()
			folder, manifest := r.take()
			var counts []int64
			for i, file := range manifest.GetFiles() {
				server := b.load(engine, folder, file)
				count, err := server.Client().Get(b.Context(), keys[i]).Int64()
				b.check(err)
				server.Kill()
				counts = append(counts, count)
				if file.GetKeys() != 1 {
					b.Errorf("the manifest says %v", file)
				}
			}
			if counts[0] < counts[1] || counts[1] < counts[2] || counts[0] > counts[2]+1 || counts[2] < acknowledged {
				b.Errorf("the backup has the counters %v, and began after %d rounds", counts, acknowledged)
			}
		}
		for _, primary := range primaries {
			if replica := r.cluster.Replicas(b, primary)[0]; harness.InfoInt(b, replica, "sync_full") == 0 {
				b.Errorf("no snapshot came from the replica %s", replica.Addr())
			}
		}
	}
}

// It takes backups until one has caught a transfer between its debit and its credit.
func giveBackNoHalfTransaction(b bucket) {
	r := b.newRig(harness.Options{})
	primaries, proxy := r.cluster.Primaries(b), harness.StartProxy(b, r.cluster)
	var accounts []string
	for _, primary := range primaries {
		accounts = append(accounts, r.cluster.KeyOn(b, primary, "account"))
	}
	var transfers atomic.Int64
	var tellers sync.WaitGroup
	defer tellers.Wait()
	defer proxy.Kill()
	for teller := range 6 {
		client, from, to := proxy.Dial(b), accounts[teller%3], accounts[(teller+1)%3]
		tellers.Go(func() {
			for amount := 1; ; amount++ {
				if _, err := client.TryPipeline(harness.Command{"multi"}, harness.Command{"decrby", from, amount}, harness.Command{"incrby", to, amount}, harness.Command{"exec"}); err != nil {
					return
				}
				transfers.Add(1)
			}
		})
	}
	harness.Until(b, "transfers are made", func() bool { return transfers.Load() > 10 })

	reader := harness.StartStandalone(b, harness.Options{})
	var (
		folder   *agentapi.Folder
		manifest *agentapi.Manifest
	)
	harness.Until(b, "a backup has half of a transfer", func() bool {
		sum := int64(0)
		folder, manifest = r.take()
		for i, file := range manifest.GetFiles() {
			b.reload(reader, folder, file)
			balance, _ := reader.Client().Get(b.Context(), accounts[i]).Int64()
			sum += balance
		}
		return sum != 0
	})
	proxy.Kill()
	for i, file := range manifest.GetFiles() {
		b.reload(primaries[i], folder, file)
	}
	client, sum := redis.NewClient(&redis.Options{Addr: harness.StartProxy(b, r.cluster).Addr, ReadTimeout: harness.Patience}), int64(0)
	defer client.Close()
	for _, account := range accounts {
		balance, err := client.Get(b.Context(), account).Int64()
		b.check(err)
		sum += balance
	}
	if sum != 0 {
		b.Errorf("through a proxy, the accounts add up to %d", sum)
	}
}

// It also covers a server that delays snapshots, which then go by its disk.
func comeFromPrimaryWhoseReplicaIsBehind(b bucket) {
	r := b.newRig(harness.Options{Replicas: 1})
	r.cluster.Each(b, "config", "set", "repl-diskless-sync-delay", "600")
	primary := r.cluster.Primaries(b)[0]
	key := r.cluster.KeyOn(b, primary, "late")
	harness.On(b, r.cluster.Replicas(b, primary)[0], "client", "pause", 600000, "write")
	harness.On(b, primary, "set", key, "acknowledged")
	folder, manifest := r.take()
	if got := b.load(harness.Redis88, folder, manifest.GetFiles()[0]).Client().Get(b.Context(), key); got.Val() != "acknowledged" {
		b.Error(got)
	}
}

func failWithNoManifest(b bucket) {
	r := b.newRig(harness.Options{})
	primaries := r.cluster.Primaries(b)
	source, key := primaries[0], r.cluster.KeyOn(b, primaries[0], "tag")
	for i := range 200 {
		harness.On(b, source, "set", fmt.Sprintf("{%s}%d", key, i), strings.Repeat("x", 1000))
	}
	caller := r.pod(primaries[1])
	noChild := func() bool { return harness.InfoInt(b, source, "rdb_bgsave_in_progress") == 0 }

	b.run("WrongCredentialOrBucket", func(b bucket) {
		wrong, nowhere := b.newFolder(), b.newFolder()
		wrong.SecretAccessKey, nowhere.Url = "not the key", "s3://no-such-bucket/path"
		for want, err := range map[string]error{
			"SignatureDoesNotMatch": second(r.agents.ReadManifest(b.Context(), caller, wrong)),
			"NoSuchBucket":          second(r.agents.ReadManifest(b.Context(), caller, nowhere)),
			"shard-":                second(r.begin(b.Context(), wrong).Finish()),
		} {
			if !errors.Is(err, backup.ErrRefused) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "not the key") {
				b.Errorf("got %v, want a refusal with %q", err, want)
			}
		}
	})
	b.run("SlotThatBeginsToMove", func(b bucket) {
		var attempt *backup.Attempt
		harness.Eventually(b, func() (err error) {
			attempt, err = backup.Prepare(b.Context(), r.agents, r.nodes, r.shards(), b.newFolder())
			return err
		})
		defer attempt.Close()
		slot := int(source.Client().ClusterKeySlot(b.Context(), key).Val())
		r.cluster.BeginMigration(b, slot, primaries[1])
		if err := attempt.Begin(); err == nil || !strings.Contains(err.Error(), "are changing") {
			b.Errorf("Begin gave %v", err)
		}
		if _, err := backup.Prepare(b.Context(), r.agents, r.nodes, r.shards(), b.newFolder()); !errors.Is(err, backup.ErrNotYet) {
			b.Errorf("Prepare gave %v", err)
		}
		r.cluster.Each(b, "cluster", "setslot", slot, "stable")
	})
	b.run("StoreThatGoesAway", func(b bucket) {
		relay, folder := harness.StartRelay(b, b.store.Addr), b.newFolder()
		folder.Endpoint = "http://" + relay.Addr
		held := relay.HoldReply("partNumber=", 0)
		attempt := r.begin(b.Context(), folder)
		harness.Await(b, "a part is uploaded", held)
		relay.Close()
		if _, err := attempt.Finish(); err == nil || errors.Is(err, backup.ErrRefused) {
			b.Errorf("Finish gave %v", err)
		}
		folder.Endpoint = "http://" + b.store.Addr
		if _, err := r.agents.ReadManifest(b.Context(), caller, folder); !errors.Is(err, backup.ErrNotWhole) || len(b.list(folder)) == 0 {
			b.Errorf("ReadManifest gave %v, for %q", err, b.list(folder))
		}
		b.check(r.agents.Remove(b.Context(), caller, folder))
		if left := b.list(folder); len(left) > 0 {
			b.Errorf("%q are left", left)
		}
	})

	harness.On(b, source, "config", "set", "rdb-key-save-delay", 20000, "rdbcompression", "no")
	b.run("OperatorThatGoesAway", func(b bucket) {
		ctx, stop := context.WithCancel(b.Context())
		folder := b.newFolder()
		r.begin(ctx, folder)
		stop()
		harness.Until(b, "the node has ended its snapshot", noChild)
		for _, name := range b.list(folder) {
			if strings.HasPrefix(name, "shard-0-") && !strings.Contains(name, "unfinished") {
				b.Errorf("%s was stored", name)
			}
		}
	})
	b.run("NodeThatDies", func(b bucket) {
		folder := b.newFolder()
		attempt := r.begin(b.Context(), folder)
		harness.Until(b, "a part of the snapshot is sent", func() bool { return harness.InfoInt(b, source, "current_save_keys_total") > 0 })
		source.Kill()
		if _, err := attempt.Finish(); err == nil || !strings.Contains(err.Error(), source.Addr()) {
			b.Errorf("Finish gave %v, and the store has %q", err, b.list(folder))
		}
	})
}

func second[T any](_ T, err error) error { return err }
