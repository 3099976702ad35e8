package nodes

import (
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

func TestTheRetryRule(t *testing.T) {
	const (
		moved    = resp.Error("MOVED 7 127.0.0.2:7000")
		down     = resp.Error("CLUSTERDOWN The cluster is down")
		tryAgain = resp.Error(keysApart + " of slot")
	)
	var (
		unsent  = &link.Error{Err: io.EOF}
		silent  = &link.Error{Sent: true, Err: os.ErrDeadlineExceeded}
		dropped = &link.Error{Sent: true, Err: syscall.ECONNRESET}
	)
	for name, test := range map[string]struct {
		attempt Attempt
		outcome error
		want    Action
		alone   bool
	}{
		"a command's own error is its reply":       {Attempt{}, resp.Error("WRONGTYPE no"), Done, false},
		"a redirect is followed at once":           {Attempt{Write: true}, moved, Resend, false},
		"also when the time is over":               {Attempt{Late: true}, moved, Resend, false},
		"a loop of redirects pauses":               {Attempt{Hops: EagerHops}, moved, ResendLater, false},
		"and ends":                                 {Attempt{Hops: EagerHops, Late: true}, moved, FailTimedOut, false},
		"later means after a pause":                {Attempt{Write: true}, down, ResendLater, false},
		"a migration is waited for":                {Attempt{}, tryAgain, ResendLater, false},
		"unless the keys can be taken apart":       {Attempt{Separable: true}, tryAgain, Fail, false},
		"a write that was not sent is sent again":  {Attempt{Write: true}, unsent, ResendLater, false},
		"a write that was sent never is":           {Attempt{Write: true}, silent, FailUnknown, false},
		"nor is its outcome known when it is late": {Attempt{Write: true, Late: true, Once: true}, dropped, FailUnknown, false},
		"a read is": {Attempt{}, silent, ResendLater, false},
		"a read that ended its link gets its own":   {Attempt{}, dropped, ResendLater, true},
		"until the node is down":                    {Attempt{Drops: 2}, unsent, ResendLater, false},
		"and fails if it ends every link":           {Attempt{Drops: mostDrops - 1}, dropped, Fail, true},
		"a request for one node has one try":        {Attempt{Once: true}, moved, Fail, false},
		"a refused login is final":                  {Attempt{}, &link.LoginError{Reply: "WRONGPASS"}, Fail, false},
		"a failure that quotes a redirect is final": {Attempt{}, TimedOut(1, moved), Fail, false},
		"a slot without an owner is waited for":     {Attempt{}, ErrNoOwner, ResendLater, false},
	} {
		if got := Next(&test.attempt, "127.0.0.1:7000", test.outcome).Action; got != test.want || test.attempt.Alone() != test.alone {
			t.Errorf("%s: got %d, and alone is %v", name, got, test.attempt.Alone())
		}
	}
}
