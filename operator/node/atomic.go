package node

import (
	"context"
	"fmt"
	"time"

	"github.com/bitspan/bitspan/operator/step"
)

// atomicWait is how long a step follows its migration. A longer one goes on by itself, and is observed.
const atomicWait = 5 * time.Second

// moveAtomically starts a migration where the engine wants it started: Redis pulls, and Valkey pushes.
func (n Network) moveAtomically(ctx context.Context, s step.Step) error {
	driver, command := s.Target, withRanges(s.Slots, "cluster", "migration", "import")
	if s.Pod.Node.Atomic == valkeyAtomic {
		driver, command = s.Pod, append(withRanges(s.Slots, "cluster", "migrateslots", "slotsrange"), "node", s.Target.ID)
	}
	if err := n.send(ctx, driver, command...); err != nil {
		return err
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
		return fmt.Errorf("the migration of slots %s failed: %s", s.Slots, failure)
	}
	return nil
}

func (n Network) cancel(ctx context.Context, pod *step.Pod) error {
	if pod.Node.Atomic == valkeyAtomic {
		return n.send(ctx, pod, "cluster", "cancelslotmigrations")
	}
	return n.send(ctx, pod, "cluster", "migration", "cancel", "all")
}
