package transfer

import (
	"context"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/bitspan/bitspan/internal/agentapi"
	"github.com/bitspan/bitspan/operator/backup/store"
)

// Each try may download the whole file, which stores charge for.
const firstRetry, slowestRetry = 2 * time.Second, time.Hour

// restoreJob is the one restore that is under way or done. It goes on while the operator is away.
type restoreJob struct {
	state atomic.Pointer[agentapi.RestoreState]

	mu      sync.Mutex
	request *agentapi.RestoreRequest
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func (j *restoreJob) stop() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.stopLocked()
}

func (j *restoreJob) stopLocked() {
	if j.cancel != nil {
		j.cancel()
	}
	j.running.Wait()
}

func (s *server) Restore(_ context.Context, request *agentapi.RestoreRequest) (*agentapi.RestoreState, error) {
	j := &s.restore
	j.mu.Lock()
	defer j.mu.Unlock()
	if !proto.Equal(request, j.request) {
		j.stopLocked()
		ctx, cancel := context.WithCancel(s.life)
		j.request, j.cancel = request, cancel
		j.state.Store(&agentapi.RestoreState{})
		j.running.Go(func() { s.keepRestoring(ctx, request) })
	}
	return j.state.Load(), nil
}

func (s *server) keepRestoring(ctx context.Context, request *agentapi.RestoreRequest) {
	file := request.GetFile()
	pauses := &backoff.ExponentialBackOff{InitialInterval: firstRetry, Multiplier: 2, MaxInterval: slowestRetry}
	_, err := backoff.Retry(ctx, func() (struct{}, error) {
		return struct{}{}, inFolder(request.GetFolder(), func(folder *store.Folder) error {
			return s.Fill(ctx, request.GetFolder().GetUrl(), file, func(to io.Writer) error { return folder.Download(ctx, file, to) })
		})
	}, backoff.WithBackOff(pauses), backoff.WithMaxElapsedTime(0), backoff.WithNotify(func(err error, pause time.Duration) {
		why := status.Convert(err).Message()
		s.Logger.Error("cannot restore", "file", file.GetName(), "error", why, "nextTry", pause)
		s.restore.state.Store(&agentapi.RestoreState{Failure: why})
	}))
	if err == nil {
		s.restore.state.Store(&agentapi.RestoreState{Done: true})
	}
}
