//go:build kube

package kube

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/redis/go-redis/v9"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/operator/api/v1alpha1"
)

const (
	bucketName = "backups"
	// accounts each start at 0, and tellers move 1 at a time between them.
	accounts, tellers = 64, 4
	library           = "#!lua name=sample\nredis.register_function('peek', function(keys) return redis.call('get', keys[1]) end)"
)

// expiry is that of each key that seed gives one.
var expiry = time.Now().Add(24 * time.Hour).Truncate(time.Millisecond)

// bucket is in a store outside every namespace, on the test's own host, which the pods can reach.
type bucket struct {
	*harness.Store
	s3 *minio.Client
}

func newBucket(t *testing.T) bucket {
	config, err := clientcmd.BuildConfigFromFlags("", os.Getenv("BITSPAN_E2E_KUBECONFIG"))
	if err != nil || os.Getenv("BITSPAN_E2E_TESTCLUSTER") == "" {
		t.Fatalf("this test needs the cluster that `make test-kube` starts (%v)", err)
	}
	control, err := url.Parse(config.Host)
	if err != nil {
		t.Fatal(err)
	}
	b := bucket{Store: harness.StartStore(t, control.Hostname())}
	if b.s3, err = minio.New(b.Addr, &minio.Options{Creds: credentials.NewStaticV4(harness.StoreAccessKey, harness.StoreSecretKey, "")}); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, func() error { return b.s3.MakeBucket(t.Context(), bucketName, minio.MakeBucketOptions{}) })
	return b
}

// at gives the chart's values for a location.
func (b bucket) at(field, url string) string {
	return fmt.Sprintf("%[1]s.url=%[2]s,%[1]s.endpoint=http://%[3]s,%[1]s.credentialsSecretRef.name=bucket", field, url, b.Addr)
}

func (b bucket) destination() string {
	return b.at("cluster.backup.destination", "s3://"+bucketName+"/redis")
}

// files lists the objects below a URL.
func (b bucket) files(r rig, url string) (keys []string) {
	prefix := strings.TrimPrefix(url, "s3://"+bucketName+"/") + "/"
	for object := range b.s3.ListObjectsIter(r.T.Context(), bucketName, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		r.Check(object.Err)
		keys = append(keys, object.Key)
	}
	return keys
}

// installWithBucket installs a release in a new namespace, and does not wait for it.
func installWithBucket(t testing.TB, l *ledger, values ...string) rig {
	r := rig{NewNamespace(t), l}
	r.giveCredentials(harness.StoreSecretKey)
	r.Install(store, append([]string{"proxy.replicas=1"}, values...)...)
	return r
}

// giveCredentials ends each value as a file that was saved on Windows does.
func (r rig) giveCredentials(secretKey string) {
	r.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Secret, metadata: {name: bucket}, stringData: {AWS_ACCESS_KEY_ID: "%s\r\n", AWS_SECRET_ACCESS_KEY: "%s\r\n"}}`,
		harness.StoreAccessKey, secretKey))
}

func (r rig) askForBackup(name string) {
	r.Apply("{apiVersion: bitspan.dev/v1alpha1, kind: RedisBackup, metadata: {name: " + name + "}, spec: {clusterRef: {name: " + store + "}}}")
}

// awaitBackup waits until a backup is in this state. It fails at once for one that has ended in another.
func (r rig) awaitBackup(name, reason string) (b v1alpha1.RedisBackup, state metav1.Condition) {
	r.T.Helper()
	r.Eventually(settleTime, func() error {
		b = v1alpha1.RedisBackup{}
		r.Get(name, &b)
		found := meta.FindStatusCondition(b.Status.Conditions, v1alpha1.BackupComplete)
		if (b.Status.URL != "") != (found != nil && found.Status == metav1.ConditionTrue) {
			r.T.Fatalf("only a complete backup has a url: %+v", b.Status)
		}
		if found != nil && found.Reason == reason {
			state = *found
			return nil
		}
		err := fmt.Errorf("the backup %s is not %s: %+v", name, reason, found)
		if b.Status.FinishedAt != nil {
			r.T.Fatal(err)
		}
		return err
	})
	return b, state
}

// nodes reaches a database without the proxy.
func (r rig) nodes(database int) *redis.ClusterClient {
	options := r.nodeOptions(r.nodePods()[0])
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{options.Addr}, Password: options.Password, NewClient: func(o *redis.Options) *redis.Client {
		o.DB = database
		return redis.NewClient(o)
	}})
	r.T.Cleanup(func() { _ = client.Close() })
	return client
}

func (r rig) databases() []int {
	if r.cluster().Spec.Config["cluster-databases"] != "" {
		return []int{0, 3}
	}
	return []int{0}
}

// seed stores a function, and keys with an expiry in each database.
func (r rig) seed() {
	r.Check(r.Redis(store).FunctionLoad(r.T.Context(), library).Err())
	for _, database := range r.databases() {
		nodes := r.nodes(database)
		for i := range accounts {
			r.Check(nodes.Do(r.T.Context(), "set", "expiring:"+strconv.Itoa(i), database, "pxat", expiry.UnixMilli()).Err())
		}
	}
}

// transfer has the tellers work until stop is called. Each transfer is a transaction over two slots.
func (r rig) transfer() (stop func()) {
	client := r.Redis(store)
	ctx, cancel := context.WithCancel(r.T.Context())
	var wg sync.WaitGroup
	for teller := range uint64(tellers) {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(1, teller))
			account := func() string { return "account:" + strconv.Itoa(random.IntN(accounts)) }
			for whole := context.WithoutCancel(ctx); ctx.Err() == nil; time.Sleep(time.Millisecond) {
				pipe := client.TxPipeline()
				pipe.Decr(whole, account())
				pipe.Incr(whole, account())
				if _, err := pipe.Exec(whole); err != nil {
					r.T.Errorf("a transfer failed: %v", err)
					return
				}
			}
		})
	}
	stop = func() { cancel(); wg.Wait() }
	r.T.Cleanup(stop)
	return stop
}

// hasAllFrom checks a restored cluster for what was there when its backup was asked for.
func (r rig) hasAllFrom(asked time.Time) {
	r.T.Helper()
	r.Await(settleTime, store, &v1alpha1.RedisCluster{}, v1alpha1.ClusterRestored, metav1.ConditionTrue)
	r.settle()
	r.AwaitReady(store, settleTime)
	r.audit(func(e entry) bool { return e.at.After(asked) })
	ctx, client, sum := r.T.Context(), r.Redis(store), int64(0)
	// With several databases, slots move key by key, and MIGRATE sends the time that is left.
	var transit time.Duration
	if len(r.databases()) > 1 {
		transit = 5 * time.Second
	}
	for _, database := range r.databases() {
		nodes := r.nodes(database)
		for i := range accounts {
			key := "expiring:" + strconv.Itoa(i)
			if value, at := nodes.Get(ctx, key), nodes.PExpireTime(ctx, key); value.Val() != strconv.Itoa(database) || time.UnixMilli(at.Val().Milliseconds()).Sub(expiry).Abs() > transit {
				r.T.Fatalf("in database %d: %v; %v", database, value, at)
			}
		}
	}
	for i := range accounts {
		if got := client.FCall(ctx, "peek", []string{"expiring:" + strconv.Itoa(i)}); got.Val() != "0" {
			r.T.Fatal(got)
		}
		balance, _ := client.Get(ctx, "account:"+strconv.Itoa(i)).Int64() // one that was never used is missing
		sum += balance
	}
	if sum != 0 {
		r.T.Errorf("the accounts add up to %d", sum)
	}
}
