package backup

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/bitspan/bitspan/internal/agentapi"
	"github.com/bitspan/bitspan/operator/backup/store"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
)

// PauseLimit is the longest that an attempt keeps writes waiting, also if the operator dies meanwhile.
const PauseLimit = time.Second

// Shard is a primary, and the nodes that its snapshot may come from, best first.
type Shard struct {
	Primary *step.Pod
	Sources []*step.Pod
}

// Attempt is one try at a backup: Prepare, Begin, Finish, and in any case Close.
type Attempt struct {
	// ctx is that of the agents' streams, which end their transfers when it is cancelled.
	ctx     context.Context
	cancel  context.CancelFunc
	parts   []*part
	takenAt time.Time
}

// part is one shard's share of an attempt.
type part struct {
	Shard
	primary *redis.Client
	source  *step.Pod
	conn    *grpc.ClientConn
	stream  agentapi.Agent_BackupClient
}

// Prepare opens every connection that Begin needs, and delays no client. Cancelling ctx ends the attempt.
func Prepare(ctx context.Context, agents Agents, nodes node.Network, shards []Shard, folder *agentapi.Folder) (*Attempt, error) {
	a := &Attempt{}
	a.ctx, a.cancel = context.WithCancel(ctx)
	for _, shard := range shards {
		a.parts = append(a.parts, &part{Shard: shard, primary: nodes.Connect(shard.Primary.IP)})
	}
	tag := strings.ToLower(rand.Text()[:8])
	defer time.AfterFunc(callTimeout, a.cancel).Stop()
	err := a.each(func(i int, p *part) (err error) {
		for _, p.source = range p.Sources {
			err = p.open(a.ctx, agents, folder, store.FileName(i, tag))
			if !errors.Is(err, errBehind) {
				break
			}
		}
		return err
	})
	if err != nil {
		a.Close()
		return nil, err
	}
	return a, nil
}

func (p *part) open(ctx context.Context, agents Agents, folder *agentapi.Folder, name string) (err error) {
	p.hangUp()
	if p.conn, err = agents.connect(p.source); err != nil {
		return err
	}
	if p.stream, err = agentapi.NewAgentClient(p.conn).Backup(ctx); err != nil {
		return explain(p.source, err)
	}
	at, err := p.position(ctx, p.primary.Pipeline())
	if err != nil {
		return notYet("%v", err)
	}
	return p.exchange(&agentapi.BackupRequest{Folder: folder, Name: name, Position: at})
}

// position runs the pipeline on the primary, and returns what the source must then have. It fails unless the
// primary still has the slots that it was seen with, and is moving none.
func (p *part) position(ctx context.Context, pipe redis.Pipeliner) (*agentapi.Position, error) {
	replication, table := pipe.Info(ctx, "replication"), pipe.ClusterNodes(ctx)
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, fmt.Errorf("%s: %w", p.Primary.Name, err)
	}
	id, now, err := node.ParseTable(table.Val())
	if err != nil {
		return nil, err
	}
	if id != p.Primary.ID || !slices.Equal(now.Slots, p.Primary.Node.Slots) || now.HasOpenSlots() {
		return nil, fmt.Errorf("the slots of %s are changing", p.Primary.Name)
	}
	if p.source == p.Primary {
		return nil, nil
	}
	info := node.ParseInfo(replication.Val())
	return &agentapi.Position{ReplicationId: info["master_replid"], Offset: info.Number("master_repl_offset")}, nil
}

func (p *part) exchange(request *agentapi.BackupRequest) error {
	_ = p.stream.Send(request) // Recv has the cause
	_, err := p.stream.Recv()
	return explain(p.source, err)
}

// Begin is the backup's instant: when it returns nil, the content of every shard's file is fixed. It pauses
// writes on all primaries, has each source catch up and fork, and ends the pause. So the files show a state
// that the whole cluster was in. That takes four round trips, and never more than PauseLimit.
func (a *Attempt) Begin() error {
	// Each pause starts after this clock, so none has run out while it has time left.
	deadline := time.Now().Add(PauseLimit)
	ctx, cancel := context.WithDeadline(a.ctx, deadline)
	defer cancel()
	giveUp := time.AfterFunc(PauseLimit, a.cancel)

	positions := make([]*agentapi.Position, len(a.parts))
	err := a.each(func(i int, p *part) (err error) {
		pipe := p.primary.Pipeline()
		pipe.Do(ctx, "client", "pause", PauseLimit.Milliseconds(), "write")
		positions[i], err = p.position(ctx, pipe)
		return err
	})
	if err == nil {
		a.takenAt = time.Now()
		err = a.each(func(i int, p *part) error { return p.exchange(&agentapi.BackupRequest{Position: positions[i]}) })
	}
	if !giveUp.Stop() || time.Now().After(deadline) {
		return errors.Join(fmt.Errorf("the snapshots did not all begin within %s", PauseLimit), err)
	}
	_ = a.each(func(_ int, p *part) error { return p.primary.ClientUnpause(ctx).Err() }) // a pause also ends by itself
	return err
}

// Finish waits until every file is stored, and returns the manifest that would make them a backup.
func (a *Attempt) Finish() (*agentapi.Manifest, error) {
	manifest := &agentapi.Manifest{TakenAt: timestamppb.New(a.takenAt), Files: make([]*agentapi.File, len(a.parts))}
	// The first failure ends the other transfers, and must not be hidden by theirs.
	var first sync.Once
	var cause error
	_ = a.each(func(i int, p *part) error {
		reply, err := p.stream.Recv()
		if err != nil {
			first.Do(func() { cause = explain(p.source, err) })
			a.cancel()
			return err
		}
		manifest.Files[i] = reply.GetFile()
		manifest.Files[i].Slots = p.Primary.Node.Slots.String()
		return nil
	})
	return manifest, cause
}

// Close ends what is still under way.
func (a *Attempt) Close() {
	a.cancel()
	for _, p := range a.parts {
		p.hangUp()
		_ = p.primary.Close()
	}
}

func (p *part) hangUp() {
	if p.conn != nil {
		_ = p.conn.Close()
	}
}

// each works on all parts at once, and returns the first error.
func (a *Attempt) each(work func(int, *part) error) error {
	var all errgroup.Group
	for i, p := range a.parts {
		all.Go(func() error { return work(i, p) })
	}
	return all.Wait()
}
