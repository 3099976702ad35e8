package ids

import (
	"slices"
	"testing"

	"github.com/bitspan/bitspan/proxy/engine/enginetest"
	"github.com/bitspan/bitspan/proxy/engine/txn"
)

// Claims of the modes get and put need no other proxy's consent.
func TestAKnownMemberTakesOneReadAndKeepsNobodyBack(t *testing.T) {
	const member, lookUp = "18446744073709551615", "HGET {94o}bitspan:ids:b2:users 18446744073709551615"
	replies := map[string]string{lookUp: "$1\r\n3\r\n", "SETBIT a 103 1": ":0\r\n", "SETBIT a 103 0": ":0\r\n", "BITFIELD_RO a GET u1 103": "*1\r\n:1\r\n"}
	for _, c := range []struct {
		command, reply string
		steps          []string
	}{
		{"BITSPAN.ADD a users ", ":1\r\n", []string{"hold a:put users:get", "send " + lookUp, "send SETBIT a 103 1", "release"}},
		{"BITSPAN.REM a users ", ":0\r\n", []string{"hold a:put users:get", "send " + lookUp, "send SETBIT a 103 0", "release"}},
		{"BITSPAN.HAS a users ", "*1\r\n:1\r\n", []string{"hold a:get users:get", "send " + lookUp, "send BITFIELD_RO a GET u1 103", "release"}},
		{"BITSPAN.OFFSETS users ", "*1\r\n:103\r\n", []string{"hold users:get users:put", "send " + lookUp, "release"}},
	} {
		n, runner := &enginetest.Nodes{Replies: replies}, &txn.Runner{Planners: Planners()}
		if reply := n.Run(runner.Command, enginetest.Call(t, c.command+member, nil)); reply != c.reply || !slices.Equal(n.Steps, c.steps) {
			t.Errorf("%s gave %q after %q", c.command, reply, n.Steps)
		}
	}
}
