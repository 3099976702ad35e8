package node

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/bitspan/bitspan/operator/step"
)

// epochTime allows for a round of pings, which take half the node timeout at most.
const epochTime = 10 * time.Second

// awaitEpochs waits until a move's target can take the slots and keep them.
func (n Network) awaitEpochs(ctx context.Context, s step.Step) error {
	source, target := n.Connect(s.Pod.IP), n.Connect(s.Target.IP)
	defer func() { _, _ = source.Close(), target.Close() }()
	settled, err := poll(ctx, epochTime, func() (bool, error) {
		_, ofTarget, errTarget := Read(ctx, target)
		id, ofSource, errSource := Read(ctx, source)
		if err := errors.Join(errTarget, errSource); err != nil {
			return false, err
		}
		return step.CanOutrank(ofTarget, ofSource, id), nil
	})
	if err == nil && !settled {
		return fmt.Errorf("%s cannot take slots yet: it has not heard the epoch of %s, or that is not unique", s.Target.Name, s.Pod.Name)
	}
	return err
}
