// Package transfer is the agent's side of backups: it moves one node's data to and from a store, when the
// operator calls. It decides nothing about the cluster, and holds no more than a few parts of a file in memory.
package transfer

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/bitspan/bitspan/internal/agentapi"
	"github.com/bitspan/bitspan/operator/backup/store"
)

// pingInterval is how soon an operator that has gone silent is noticed, and its transfers are ended.
const pingInterval = 10 * time.Second

// Node is the server and the volume whose data is moved.
type Node struct {
	// Client reaches the server. Its options also serve to dial the link that a snapshot comes over.
	Client *redis.Client
	// Fill gives an empty volume the data of an RDB file, which download writes. url is the backup's.
	Fill   func(ctx context.Context, url string, file *agentapi.File, download func(io.Writer) error) error
	Logger *slog.Logger
}

type server struct {
	agentapi.UnimplementedAgentServer
	Node
	// life ends with Serve.
	life    context.Context
	restore restoreJob
}

// Calls lists the calls that Serve answers.
func Calls() (names []string) {
	for _, stream := range agentapi.Agent_ServiceDesc.Streams {
		names = append(names, stream.StreamName)
	}
	for _, method := range agentapi.Agent_ServiceDesc.Methods {
		names = append(names, method.MethodName)
	}
	return names
}

// Serve answers until ctx ends, and then ends the transfers. config must require a client's certificate.
func Serve(ctx context.Context, listener net.Listener, config *tls.Config, node Node) error {
	s := &server{Node: node, life: ctx}
	defer s.restore.stop()
	calls := grpc.NewServer(grpc.Creds(credentials.NewTLS(config)),
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: pingInterval, Timeout: 2 * pingInterval}),
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: pingInterval / 2}))
	agentapi.RegisterAgentServer(calls, s)
	defer context.AfterFunc(ctx, calls.Stop)()
	if err := calls.Serve(listener); ctx.Err() == nil {
		return err
	}
	return nil
}

// inFolder runs use, and gives its error the code that the API promises.
func inFolder(at *agentapi.Folder, use func(*store.Folder) error) error {
	folder, err := store.Open(at)
	if err == nil {
		defer folder.Close()
		err = use(folder)
	}
	for kind, code := range map[error]codes.Code{store.ErrRefused: codes.PermissionDenied, store.ErrNoBackup: codes.NotFound, store.ErrDamaged: codes.DataLoss} {
		if errors.Is(err, kind) {
			return status.Error(code, err.Error())
		}
	}
	return err
}

func (s *server) WriteManifest(ctx context.Context, request *agentapi.WriteManifestRequest) (*emptypb.Empty, error) {
	if request.GetManifest() == nil {
		return nil, status.Error(codes.InvalidArgument, "there is no manifest in the request")
	}
	return &emptypb.Empty{}, inFolder(request.GetFolder(), func(folder *store.Folder) error { return folder.WriteManifest(ctx, request.GetManifest()) })
}

func (s *server) ReadManifest(ctx context.Context, at *agentapi.Folder) (manifest *agentapi.Manifest, err error) {
	err = inFolder(at, func(folder *store.Folder) (err error) {
		manifest, err = folder.ReadManifest(ctx)
		return err
	})
	return manifest, err
}

func (s *server) Remove(ctx context.Context, at *agentapi.Folder) (*emptypb.Empty, error) {
	return &emptypb.Empty{}, inFolder(at, func(folder *store.Folder) error { return folder.Remove(ctx) })
}

func (s *server) Backup(stream agentapi.Agent_BackupServer) error {
	ctx := stream.Context()
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	return inFolder(first.GetFolder(), func(folder *store.Folder) error {
		snapshot, err := prepare(ctx, s.Client, first.GetPosition())
		if err != nil {
			return err
		}
		defer snapshot.close()
		if err := stream.Send(&agentapi.BackupReply{}); err != nil {
			return err
		}
		second, err := stream.Recv()
		if err != nil {
			return err
		}
		file, err := snapshot.begin(ctx, second.GetPosition())
		if err != nil {
			return err
		}
		if err := stream.Send(&agentapi.BackupReply{}); err != nil {
			return err
		}
		file.Name = first.GetName()
		s.Logger.Info("storing a snapshot", "url", first.GetFolder().GetUrl(), "file", file.GetName())
		data, err := snapshot.data()
		if err != nil {
			return err
		}
		if err := folder.Upload(ctx, file, data); err != nil {
			return err
		}
		return stream.Send(&agentapi.BackupReply{File: file})
	})
}
