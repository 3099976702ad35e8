package backup_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/agentapi"
	"github.com/bitspan/bitspan/operator/backup"
	"github.com/bitspan/bitspan/operator/backup/store"
	"github.com/bitspan/bitspan/operator/backup/transfer"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
)

func TestMain(m *testing.M) { harness.Main(m) }

const bucketName = "backups"

// bucket is the test's own way into the store.
type bucket struct {
	*testing.T
	store *harness.Store
	s3    *minio.Client
}

func newBucket(t *testing.T) bucket {
	b := bucket{T: t, store: harness.StartStore(t, "127.0.0.1")}
	var err error
	b.s3, err = minio.New(b.store.Addr, &minio.Options{Creds: credentials.NewStaticV4(harness.StoreAccessKey, harness.StoreSecretKey, "")})
	b.check(err)
	harness.Eventually(t, func() error {
		_ = b.s3.MakeBucket(t.Context(), bucketName, minio.MakeBucketOptions{}) // the next line tells
		_, err := b.s3.PutObject(t.Context(), bucketName, "probe", strings.NewReader("x"), 1, minio.PutObjectOptions{})
		return err
	})
	return b
}

func (b bucket) check(err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func (b bucket) run(name string, test func(bucket)) {
	b.Run(name, func(t *testing.T) { test(bucket{t, b.store, b.s3}) })
}

func (b bucket) newFolder() *agentapi.Folder {
	return &agentapi.Folder{
		Url: "s3://" + bucketName + "/some path/" + rand.Text(), Endpoint: "http://" + b.store.Addr,
		AccessKeyId: harness.StoreAccessKey, SecretAccessKey: harness.StoreSecretKey,
	}
}

func key(folder *agentapi.Folder, name string) string {
	return strings.TrimPrefix(folder.GetUrl(), "s3://"+bucketName+"/") + "/" + name
}

func (b bucket) open(at *agentapi.Folder) *store.Folder {
	folder, err := store.Open(at)
	b.check(err)
	b.Cleanup(folder.Close)
	return folder
}

func (b bucket) put(folder *agentapi.Folder, name, content string) {
	_, err := b.s3.PutObject(b.Context(), bucketName, key(folder, name), strings.NewReader(content), int64(len(content)), minio.PutObjectOptions{})
	b.check(err)
}

// list names the folder's files and unfinished uploads.
func (b bucket) list(folder *agentapi.Folder) (names []string) {
	prefix := key(folder, "")
	for object := range b.s3.ListObjectsIter(b.Context(), bucketName, minio.ListObjectsOptions{Prefix: prefix, Recursive: true}) {
		b.check(object.Err)
		names = append(names, strings.TrimPrefix(object.Key, prefix))
	}
	for upload := range b.s3.ListIncompleteUploads(b.Context(), bucketName, prefix, true) {
		b.check(upload.Err)
		names = append(names, strings.TrimPrefix(upload.Key, prefix)+" (unfinished)")
	}
	slices.Sort(names)
	return names
}

// load starts a standalone server on a file of a backup.
func (b bucket) load(engine harness.Engine, folder *agentapi.Folder, file *agentapi.File) *harness.Node {
	server := harness.StartStandalone(b, harness.Options{Engine: engine})
	b.reload(server, folder, file)
	return server
}

// reload replaces a server's data with that of a file.
func (b bucket) reload(server *harness.Node, folder *agentapi.Folder, file *agentapi.File) {
	out, err := os.Create(filepath.Join(server.Dir, "dump.rdb"))
	b.check(err)
	b.check(b.open(folder).Download(b.Context(), file, out))
	b.check(out.Close())
	harness.On(b, server, "debug", "reload", "nosave")
}

// rig is a real cluster, with the agent's API beside each node. A pod's IP is its node's address.
type rig struct {
	bucket
	cluster *harness.Cluster
	agents  backup.Agents
	nodes   node.Network
}

func (b bucket) newRig(options harness.Options) rig {
	options.Config = append([]string{"user " + node.OperatorUser + " on >secret ~* &* +@all", "repl-diskless-sync-delay 0"}, options.Config...)
	r := rig{bucket: b, cluster: harness.StartCluster(b, options), nodes: node.Network{Addr: func(ip string) string { return ip }, Password: "secret"}}
	certificates, addrs := harness.NewCertificates(b), map[string]string{}
	r.agents = backup.Agents{TLS: certificates.Client, Addr: func(ip string) string { return addrs[ip] }}
	config := &tls.Config{Certificates: certificates.Client.Certificates, ClientCAs: certificates.Client.RootCAs, ClientAuth: tls.RequireAndVerifyClientCert}
	var serving sync.WaitGroup
	b.Cleanup(serving.Wait)
	for _, n := range r.cluster.Nodes {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		b.check(err)
		addrs[n.Addr()] = listener.Addr().String()
		serving.Go(func() {
			client := r.nodes.Connect(n.Addr())
			defer client.Close()
			if err := transfer.Serve(b.Context(), listener, config, transfer.Node{Client: client, Logger: slog.New(slog.DiscardHandler)}); err != nil {
				b.Error(err)
			}
		})
	}
	return r
}

func (r rig) pod(n *harness.Node) *step.Pod {
	id, state, err := node.Read(r.Context(), n.Client())
	r.check(err)
	return &step.Pod{Name: n.Addr(), IP: n.Addr(), ID: id, Node: state}
}

func (r rig) shards() (shards []backup.Shard) {
	for _, primary := range r.cluster.Primaries(r) {
		shard := backup.Shard{Primary: r.pod(primary)}
		for _, replica := range r.cluster.Replicas(r, primary) {
			shard.Sources = append(shard.Sources, r.pod(replica))
		}
		shard.Sources = append(shard.Sources, shard.Primary)
		shards = append(shards, shard)
	}
	return shards
}

// begin tries until the snapshots have begun, which a busy machine can put off.
func (r rig) begin(ctx context.Context, folder *agentapi.Folder) (attempt *backup.Attempt) {
	harness.Eventually(r, func() (err error) {
		if attempt, err = backup.Prepare(ctx, r.agents, r.nodes, r.shards(), folder); err != nil {
			return err
		}
		if err = attempt.Begin(); err != nil {
			attempt.Close()
		}
		return err
	})
	r.Cleanup(attempt.Close)
	return attempt
}

// take returns a whole backup, as it reads back.
func (r rig) take() (*agentapi.Folder, *agentapi.Manifest) {
	folder, caller := r.newFolder(), r.pod(r.cluster.Nodes[0])
	manifest, err := r.begin(r.Context(), folder).Finish()
	r.check(err)
	r.check(r.agents.WriteManifest(r.Context(), caller, folder, manifest))
	manifest, err = r.agents.ReadManifest(r.Context(), caller, folder)
	r.check(err)
	return folder, manifest
}
