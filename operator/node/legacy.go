package node

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/operator/step"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// One MIGRATE, which blocks its source, takes at most this many keys and bytes, or one larger key.
	migrateKeys  = 256
	migrateBytes = 8 << 20
	// slowestRate, in bytes a second, sets how long a MIGRATE may take.
	slowestRate = 4 << 20
	// gossipTime is a silence that no node takes for a failure, and is enough for word of one to get round.
	gossipTime = time.Second

	// conflictMarker follows the hash tag in the name of a version that a move set aside.
	conflictMarker = "bitspan:conflict:"
	conflictLife   = 7 * 24 * time.Hour
)

// NoFailoverSetting is set on replicas while a large key blocks their primary, which would pass for dead.
// Agents clear it after NoFailoverLimit, in case the operator has died.
const (
	NoFailoverSetting = "cluster-replica-no-failover"
	NoFailoverLimit   = 3 * time.Minute
)

// ErrNotBegun wraps the error of a move that left no slot open.
var ErrNotBegun = errors.New("the move was not begun")

// legacyMove moves slots key by key. Running it again, from any point, finishes it.
type legacyMove struct {
	Network
	step.Step
	// source and target have selected the database.
	source, target *redis.Client
	database       int
	notes          []string
}

func (n Network) moveKeys(ctx context.Context, s step.Step) ([]string, error) {
	m := &legacyMove{Network: n, Step: s}
	if err := m.open(ctx); err != nil {
		return nil, err
	}
	// From here on the source creates no key in the slots, so no other database can come to have one.
	replies, err := n.pipeline(ctx, s.Pod, func(pipe redis.Pipeliner) { pipe.Info(ctx, "keyspace") })
	if err != nil {
		return nil, err
	}
	for database := range ParseInfo(replies[0].(*redis.StringCmd).Val()).databases() {
		if err := m.drainDatabase(ctx, database); err != nil {
			return m.notes, err
		}
	}
	if err := n.awaitEpochs(ctx, s); err != nil {
		return m.notes, err // the move stays open
	}
	if err := n.setSlots(ctx, s.Target, s.Slots, "node", s.Target.ID); err != nil {
		return m.notes, err
	}
	return m.notes, n.setSlots(ctx, s.Pod, s.Slots, "node", s.Target.ID)
}

// open marks the slots, on the target first, where a mark changes nothing for clients. A stopping agent says
// so before it looks for marks, and a new move asks after it has set them, so one of the two sees the other.
func (m *legacyMove) open(ctx context.Context) error {
	if err := m.setSlots(ctx, m.Target, m.Slots, "importing", m.Pod.ID); err != nil {
		return err
	}
	if m.Reason == step.ReasonMovingSlots {
		for _, pod := range []*step.Pod{m.Pod, m.Target} {
			if report, err := m.Ask(ctx, pod.IP); err != nil || report.Stopping {
				if err := m.setSlots(ctx, m.Target, m.Slots, "stable"); err != nil {
					return err
				}
				return fmt.Errorf("%w: %s is stopping", ErrNotBegun, pod.Name)
			}
		}
	}
	return m.setSlots(ctx, m.Pod, m.Slots, "migrating", m.Target.ID)
}

func (m *legacyMove) drainDatabase(ctx context.Context, database int) error {
	m.database, m.source, m.target = database, m.connectTo(m.Pod.IP, database), m.connectTo(m.Target.IP, database)
	defer func() { _, _ = m.source.Close(), m.target.Close() }()
	for {
		keys, err := m.listKeys(ctx)
		if err == nil && len(keys) == 0 {
			return nil
		} else if err == nil {
			err = m.drain(ctx, keys)
		}
		if err != nil {
			return fmt.Errorf("move slots %s from %s to %s: %w", m.Slots, m.Pod.Name, m.Target.Name, err)
		}
	}
}

// listKeys returns some keys of each slot that the source has not emptied, slot by slot. It creates none there any more.
func (m *legacyMove) listKeys(ctx context.Context) (keys []string, err error) {
	lists, err := m.source.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for slot := range m.Slots.Each {
			pipe.ClusterGetKeysInSlot(ctx, slot, migrateKeys)
		}
		return nil
	})
	for _, list := range lists {
		keys = append(keys, list.(*redis.StringSliceCmd).Val()...)
	}
	return keys, err
}

// drain moves the keys. One MIGRATE takes those of one slot only.
func (m *legacyMove) drain(ctx context.Context, keys []string) error {
	sizes, err := m.sizes(ctx, keys)
	for err == nil && len(keys) > 0 {
		count, bytes, slot := 1, sizes[0], slotmap.Slot(keys[0])
		for ; count < len(keys) && bytes+sizes[count] <= migrateBytes && slotmap.Slot(keys[count]) == slot; count++ {
			bytes += sizes[count]
		}
		err = m.migrate(ctx, keys[:count], bytes)
		keys, sizes = keys[count:], sizes[count:]
	}
	return err
}

func (m *legacyMove) sizes(ctx context.Context, keys []string) ([]int64, error) {
	pipe := m.source.Pipeline()
	usages := make([]*redis.IntCmd, len(keys))
	for i, key := range keys {
		usages[i] = pipe.MemoryUsage(ctx, key)
	}
	if _, err := pipe.Exec(ctx); err != nil && !isMissing(err) {
		return nil, err
	}
	sizes := make([]int64, len(keys))
	for i, usage := range usages {
		sizes[i] = usage.Val()
	}
	return sizes, nil
}

// isMissing reports whether the reply says that the source no longer has the key.
func isMissing(err error) bool {
	return errors.Is(err, redis.Nil) || redis.HasErrorPrefix(err, "ASK ")
}

func (m *legacyMove) migrate(ctx context.Context, keys []string, bytes int64) error {
	if bytes > migrateBytes {
		defer m.setNoFailover(context.WithoutCancel(ctx), "no")
		m.setNoFailover(ctx, "yes")
		defer m.awaitFailFlags(ctx, time.Now())
	}
	limit := commandTimeout + time.Duration(bytes/slowestRate)*time.Second
	ip, port, _ := net.SplitHostPort(m.Addr(m.Target.IP))
	command := []any{"migrate", ip, port, "", m.database, limit.Milliseconds(), "auth2", OperatorUser, m.Password, "keys"}
	for _, key := range keys {
		command = append(command, key)
	}
	err := m.source.WithTimeout(limit+time.Second).Do(ctx, command...).Err()
	if err == nil || !strings.Contains(err.Error(), "BUSYKEY") {
		return err
	}
	for _, key := range keys {
		if err := m.makeWay(ctx, key, bytes <= migrateBytes); err != nil {
			return err
		}
	}
	return nil // the keys that stayed are listed again
}

// setNoFailover ignores a replica that does not answer: the move can survive a failover.
func (m *legacyMove) setNoFailover(ctx context.Context, value string) {
	for _, replica := range m.Others {
		_ = m.send(ctx, replica, "config", "set", NoFailoverSetting, value)
	}
}

// awaitFailFlags waits, after a key that has blocked the primaries since began, until no replica takes its own for failed.
// Nodes keep that flag for two node timeouts even if the primary answers again, and an election would lose its last
// writes. If a primary does not answer, there is nothing to wait for.
func (m *legacyMove) awaitFailFlags(ctx context.Context, began time.Time) {
	ended := time.Now()
	if ended.Sub(began) < gossipTime {
		return
	}
	_, _ = poll(ctx, NoFailoverLimit, func() (bool, error) {
		if err := errors.Join(m.source.Ping(ctx).Err(), m.target.Ping(ctx).Err()); err != nil {
			return false, err
		}
		return time.Since(ended) > gossipTime && !slices.ContainsFunc(m.Others, func(replica *step.Pod) bool {
			client := m.Connect(replica.IP)
			defer func() { _ = client.Close() }()
			_, state, err := Read(ctx, client)
			return err == nil && state.Peers[state.PrimaryID].Failing
		}), nil
	})
}

// makeWay deals with a key that both nodes have, after a MIGRATE that broke off or a failover of the source.
// Clients see the source's version, so that one moves. The target's is set aside, unless it is the same.
func (m *legacyMove) makeWay(ctx context.Context, key string, small bool) error {
	if here, err := m.source.Exists(ctx, key).Result(); here == 0 {
		if isMissing(err) {
			return nil
		}
		return err
	}
	if there, err := m.asking(ctx, "exists", key).Int(); there == 0 {
		return err
	}
	if small {
		ours, theirs := m.source.Dump(ctx, key), m.asking(ctx, "dump", key)
		if ours.Err() == nil && theirs.Val() == ours.Val() {
			return m.asking(ctx, "del", key).Err()
		}
	}
	aside := "{" + slotmap.Tag(slotmap.Slot(key)) + "}" + conflictMarker + time.Now().UTC().Format("20060102T150405") + ":" + key
	// In an open slot, RENAME is refused unless both keys exist.
	for _, command := range [][]any{{"set", aside, ""}, {"rename", key, aside}, {"expire", aside, int(conflictLife.Seconds())}} {
		if err := m.asking(ctx, command...).Err(); err != nil {
			return err
		}
	}
	note := fmt.Sprintf("slot %d had keys on both shards; their other versions are kept for %d days, as *%s*",
		slotmap.Slot(key), conflictLife/(24*time.Hour), conflictMarker)
	if !slices.Contains(m.notes, note) {
		m.notes = append(m.notes, note)
	}
	return nil
}

// asking runs a command on the target, in a slot that it is importing.
func (m *legacyMove) asking(ctx context.Context, command ...any) *redis.Cmd {
	pipe := m.target.Pipeline()
	pipe.Do(ctx, "asking")
	reply := pipe.Do(ctx, command...)
	_, _ = pipe.Exec(ctx) // the reply holds the error
	return reply
}
