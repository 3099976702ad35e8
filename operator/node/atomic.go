package node

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/operator/step"
)

// atomicWait is how long a step follows its migration. A longer one goes on by itself, and is observed.
const atomicWait = 5 * time.Second

// moveAtomically starts a migration where the engine wants it started: Redis pulls, and Valkey pushes.
func (n Network) moveAtomically(ctx context.Context, s step.Step) error {
	if err := n.awaitEpochs(ctx, s); err != nil {
		return err
	}
	driver, command := s.Target, WithRanges(s.Slots, "cluster", "migration", "import")
	if s.Pod.Node.Atomic == valkeyAtomic {
		driver, command = s.Pod, append(WithRanges(s.Slots, "cluster", "migrateslots", "slotsrange"), "node", s.Target.ID)
	}
	if err := n.send(ctx, driver, command...); err != nil {
		return markRefusal(err)
	}
	client := n.Connect(driver.IP)
	defer func() { _ = client.Close() }()
	var failure string
	ended, err := poll(ctx, atomicWait, func() (ended bool, err error) {
		var task step.Task
		task, failure, err = readTask(ctx, client, driver.Node.Atomic)
		return task != step.TaskRunning, err
	})
	if err != nil || !ended {
		return err
	}
	_, after, err := Read(ctx, client)
	if err != nil {
		return err
	}
	if after.Slots.Overlaps(s.Slots) != (driver == s.Target) {
		return markRefusal(fmt.Errorf("the migration of slots %s failed: %s", s.Slots, failure))
	}
	return nil
}

// ErrAtomicRefused wraps the error of a server that will not migrate slots atomically, however often it is asked.
var ErrAtomicRefused = errors.New("the server refuses atomic migration")

// refusals are in the errors of a server that lacks the command or has it turned off, or has a module that cannot take part.
var refusals = regexp.MustCompile(`(?i)not support|unsupported|unknown (sub)?command|NOPERM|disabled`)

func markRefusal(err error) error {
	if refusals.MatchString(err.Error()) {
		return fmt.Errorf("%w: %w", ErrAtomicRefused, err)
	}
	return err
}

func (n Network) cancel(ctx context.Context, pod *step.Pod) error {
	if pod.Node.Atomic == valkeyAtomic {
		return n.send(ctx, pod, "cluster", "cancelslotmigrations")
	}
	return n.send(ctx, pod, "cluster", "migration", "cancel", "all")
}

// readTask also returns the error of the server's latest atomic migration, if it had one.
func readTask(ctx context.Context, client *redis.Client, atomic string) (step.Task, string, error) {
	switch atomic {
	case redisAtomic:
		info, err := client.ClusterInfo(ctx).Result()
		if err != nil {
			return step.NoTask, "", err
		}
		tasks, err := listTasks(ctx, client, "cluster", "migration", "status", "all")
		if err != nil || len(tasks) == 0 {
			return step.NoTask, "", err
		}
		latest, counts := tasks[0], ParseInfo(info)
		switch {
		case counts.Number("cluster_slot_migration_active_trim_running") > 0: // it is deleting the keys that it gave away
		case counts.Number("cluster_slot_migration_active_tasks") == 0:
			return step.NoTask, latest["last_error"], nil
		case latest["state"] == "failed" || latest.Number("retries") > 1:
			return step.TaskFailing, latest["last_error"], nil
		}
		return step.TaskRunning, "", nil
	case valkeyAtomic:
		tasks, err := listTasks(ctx, client, "cluster", "getslotmigrations")
		if err != nil || len(tasks) == 0 {
			return step.NoTask, "", err
		}
		if slices.ContainsFunc(tasks, func(task Fields) bool {
			return !slices.Contains([]string{"success", "failed", "cancelled"}, task["state"])
		}) {
			return step.TaskRunning, "", nil
		}
		return step.NoTask, tasks[0]["message"], nil
	}
	return step.NoTask, "", nil
}

// listTasks runs a command that replies with a list of maps.
func listTasks(ctx context.Context, client *redis.Client, command ...any) ([]Fields, error) {
	replies, err := client.Do(ctx, command...).Slice()
	tasks := make([]Fields, len(replies))
	for i, reply := range replies {
		pairs, _ := reply.(map[any]any)
		tasks[i] = Fields{}
		for name, value := range pairs {
			tasks[i][fmt.Sprint(name)] = fmt.Sprint(value)
		}
	}
	return tasks, err
}
