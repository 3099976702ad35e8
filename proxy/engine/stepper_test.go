package engine_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/internal/panics"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/enginetest"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
)

func TestAPanicEndsOnePlan(t *testing.T) {
	var stepper engine.Stepper
	defer stepper.Close()
	if step := stepper.Start(func(*engine.Run) ([]byte, error) { panic("a fault") }); step != nil || !errors.Is(stepper.Err, panics.Err) {
		t.Fatalf("got %v and %v", step, stepper.Err)
	}
	if stepper.Start(func(*engine.Run) ([]byte, error) { return resp.OK, nil }); string(stepper.Reply) != "+OK\r\n" || stepper.Err != nil {
		t.Fatalf("the next plan gave %q and %v", stepper.Reply, stepper.Err)
	}
}

func TestClosingFailsTheStepsOfAPlanThatWaits(t *testing.T) {
	var (
		stepper engine.Stepper
		got     []error
	)
	stepper.Start(func(run *engine.Run) ([]byte, error) {
		got = append(got, run.Sleep(time.Hour), run.Sleep(time.Hour))
		return nil, nil
	})
	stepper.Close()
	if !slices.Equal(got, []error{nodes.ErrStopping, nodes.ErrStopping}) {
		t.Errorf("got %v", got)
	}
}

func TestExplainingStopsAtTheFirstWriteAndShowsNoData(t *testing.T) {
	cluster := &enginetest.Nodes{Replies: map[string]string{"LINDEX a -1": "$6\r\nsecret\r\n"}}
	runner := &txn.Runner{Planners: txn.Planners()}
	var lines []string
	cluster.Run(func(run *engine.Run, call *client.Call) ([]byte, error) {
		steps, err := run.Explain(call.Args, func(run *engine.Run) ([]byte, error) { return runner.Command(run, call) })
		for _, step := range steps {
			lines = append(lines, planner.Explain(step, run.Map())...)
		}
		return nil, err
	}, enginetest.Call(t, "RPOPLPUSH a b", nil))

	const want = `Hold a for reading, b for reading, a for writing, b for writing
Side by side
  Send LINDEX a (and 1 more)  slot=15495 shard=2
  Send LLEN b  slot=3300 shard=0
Commit
  Atomically  slot=15495 shard=2
    RPOP a
  Atomically  slot=3300 shard=0
    LPUSH b (and 1 more)`
	if got := strings.Join(lines, "\n"); got != want {
		t.Errorf("got\n%s", got)
	}
	if !slices.Equal(cluster.Steps, []string{"send LINDEX a -1, LLEN b"}) {
		t.Errorf("it took the steps %q", cluster.Steps)
	}
}
