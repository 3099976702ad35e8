package gather

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/enginetest"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
)

const wrongType = "-WRONGTYPE Operation against a key holding the wrong kind of value\r\n"

// list is an array of the words.
func list(words string) string {
	return string(resp.AppendCommand(nil, resp.Command(strings.Fields(words))))
}

func TestPlansTouchWhatOneRedisWould(t *testing.T) {
	replies := map[string]string{
		"SCARD few": ":2\r\n", "SMEMBERS few": list("x y"), "ZCARD few": wrongType,
		"SCARD other": ":2\r\n", "SMEMBERS other": list("y z"),
		"SCARD many": ":500000\r\n", "SMISMEMBER many x y": "*2\r\n:0\r\n:1\r\n", "SMISMEMBER many y": "*1\r\n:1\r\n",
		"SCARD more": ":600000\r\n", "SRANDMEMBER many 256": list("x y"), "SMISMEMBER more x y": "*2\r\n:1\r\n:1\r\n",
		"SCARD none": ":0\r\n", "SCARD text": wrongType, "ZCARD text": wrongType,
		"ZCARD top": ":2\r\n", "ZRANGE top 0 -1 WITHSCORES": list("x 1 y 2"),
		"ZCARD all": ":500000\r\n", "ZMSCORE all x y": "*2\r\n$-1\r\n$2\r\n10\r\n",
		"ZUNION 2 tmp tmp AGGREGATE BAD": "-ERR syntax error\r\n", "EXISTS few": ":1\r\n",
		"SINTERSTORE d tmp": ":1\r\n", "ZDIFFSTORE d 1 tmp": ":1\r\n",
		"GET a": "$4\r\nabcd\r\n", "GET b": "$3\r\nbxd\r\n", "GET text": wrongType,
	}
	for _, test := range []struct{ line, reply, sent string }{
		{"SINTER many few", list("y"), "SCARD many, SCARD few / SMEMBERS few / SMISMEMBER many x y"},
		{"SINTER many few other", list("y"), "SCARD many, SCARD few, SCARD other / SMEMBERS few, SMEMBERS other / SMISMEMBER many y"},
		{"SINTER many none", list(""), "SCARD many, SCARD none"},
		{"SINTER none text", wrongType, "SCARD none, SCARD text"},
		{"SUNION few none other", list("x y z"), "SCARD few, SCARD none, SCARD other / SMEMBERS few, SMEMBERS other"},
		{"SDIFF few many", list("x"), "SCARD few, SCARD many / SMEMBERS few / SMISMEMBER many x y"},
		{"SINTERCARD 2 more many LIMIT 2", ":2\r\n", "SCARD more, SCARD many / SRANDMEMBER many 256 / SMISMEMBER more x y"},
		{"SINTERSTORE d many few", ":1\r\n", "SCARD many, SCARD few / SMEMBERS few / SMISMEMBER many x y / [SADD tmp y; SINTERSTORE d tmp; UNLINK tmp]"},
		{"ZINTER 2 all top WEIGHTS 2 3 WITHSCORES", list("y 26"), "ZCARD all, ZCARD top / ZRANGE top 0 -1 WITHSCORES / ZMSCORE all x y"},
		{"ZUNION 2 few top AGGREGATE MAX WITHSCORES", list("x 1 y 2"), "ZCARD few, ZCARD top / SCARD few / SMEMBERS few, ZRANGE top 0 -1 WITHSCORES"},
		{"ZDIFFSTORE d 2 top all", ":1\r\n",
			"ZCARD top, ZCARD all / ZRANGE top 0 -1 WITHSCORES / ZMSCORE all x y / [ZADD tmp 1 x; ZDIFFSTORE d 1 tmp; UNLINK tmp]"},
		{"ZUNION 2 all top AGGREGATE BAD", "-ERR syntax error\r\n", "ZUNION 2 tmp tmp AGGREGATE BAD / ZCARD all, ZCARD top"},
		{"ZUNION 2 text top AGGREGATE BAD", wrongType, "ZUNION 2 tmp tmp AGGREGATE BAD / ZCARD text, ZCARD top / SCARD text"},
		{"ZUNION 2 all top NEW", "-ERR bitspan does not know these options of ZUNION across slots; give its keys one {tag}\r\n",
			"ZUNION 2 tmp tmp NEW / ZCARD all, ZCARD top"},
		{"COPY many few", ":0\r\n", "EXISTS few"},
		{"PFMERGE d a {d}2 b", "+OK\r\n", "GET a, GET b / [SET tmp abcd; SET tmp bxd; PFMERGE d tmp {d}2 tmp; UNLINK tmp tmp]"},
		{"LCS a b", "$2\r\nbd\r\n", "GET a, GET b"},
		{"LCS a text BAD", "-ERR The specified keys must contain string values\r\n", "GET a, GET text"},
		{"PFCOUNT a b", "-" + string(errNoHyperLogLog) + "\r\n", "GET a, GET b"},
	} {
		cluster := &enginetest.Nodes{Replies: replies}
		if reply, sent := run(t, cluster, test.line); reply != test.reply || sent != test.sent {
			t.Errorf("%s gives %q by\n%s\nwant %q by\n%s", test.line, reply, sent, test.reply, test.sent)
		}
	}
}

// run gives a command's reply, and the rounds that it has sent.
func run(t *testing.T, cluster *enginetest.Nodes, line string) (reply, sent string) {
	reply = cluster.Run((&txn.Runner{Planners: Planners()}).Command, enginetest.Call(t, line, nil))
	var rounds []string
	for _, step := range cluster.Steps {
		if round, ok := strings.CutPrefix(step, "send "); ok {
			rounds = append(rounds, round)
		}
	}
	return reply, strings.Join(rounds, " / ")
}

func TestAStoreIntoAHalfMigratedSlotUsesNoTemporaryKey(t *testing.T) {
	cluster := &enginetest.Nodes{
		Replies: map[string]string{"SCARD a": ":1\r\n", "SCARD b": ":0\r\n", "SMEMBERS a": list("x")},
		Fail: func(line string) error {
			if strings.Contains(line, "tmp") {
				return nodes.ErrKeysApart
			}
			return nil
		},
	}
	if reply, sent := run(t, cluster, "SDIFFSTORE d a b"); reply != ":1\r\n" || !strings.HasSuffix(sent, "[DEL d; SADD d x]") {
		t.Errorf("got %q by %s", reply, sent)
	}
}

func TestMembersAreFoundAsTheSetGrowsAndShrinks(t *testing.T) {
	var set members
	for round, count := range []int{1, 10, 1000, 3} {
		if set.reserve(count, 0) != nil || set.makeIndex() != nil {
			t.Fatal("no room")
		}
		for i := range count {
			if e := set.findOrAdd(fmt.Append(nil, i), 0); e != nil && round == 3 {
				e.hits++
			}
		}
	}
	if len(set.entries) != 1000 {
		t.Fatalf("it has %d members, want 1000", len(set.entries))
	}
	set.keep(1)
	if set.makeIndex() != nil || len(set.entries) != 3 || set.find([]byte("2")) == nil || set.find([]byte("3")) != nil {
		t.Errorf("it has kept %v, want 0, 1 and 2", set.entries)
	}
}

func TestDenseRegistersMergeAsOneByOne(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var got, want registers
	for range 3 {
		packed := make([]byte, denseSize-headerSize)
		for i := range want {
			rank := byte(random.IntN(64))
			want[i] = max(want[i], rank)
			for bit := range 6 {
				packed[(6*i+bit)/8] |= rank >> bit & 1 << ((6*i + bit) % 8)
			}
		}
		got.mergeDense(packed)
	}
	if !slices.Equal(got[:], want[:]) {
		t.Errorf("got %v..., want %v...", got[:16], want[:16])
	}
}
