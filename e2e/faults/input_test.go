package faults

import (
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/bitspan/bitspan/e2e/harness"
)

var oddInput = map[string]string{
	"largest count":          "*9223372036854775807\r\n",
	"count past 32 bits":     "*2147483648\r\n",
	"count past 64 bits":     "*99999999999999999999\r\n",
	"negative count":         "*-5\r\n",
	"zero count":             "*0\r\n",
	"no count":               "*\r\n",
	"count with a sign":      "*+1\r\n$4\r\nPING\r\n",
	"endless count":          "*" + strings.Repeat("1", 200*kib),
	"largest length":         "*1\r\n$9223372036854775807\r\n",
	"length past the limit":  "*1\r\n$536870913\r\n",
	"negative length":        "*1\r\n$-1\r\n",
	"length with zeros":      "*1\r\n$04\r\nPING\r\n",
	"short length":           "*2\r\n$4\r\nECHO\r\n$1\r\nabc\r\n",
	"empty name":             "*1\r\n$0\r\n\r\n",
	"nested array":           "*2\r\n$4\r\nECHO\r\n*1\r\n$1\r\na\r\n",
	"integer argument":       "*2\r\n$4\r\nECHO\r\n:1\r\n",
	"line breaks in a name":  "*1\r\n$7\r\na\r\n+b\r\n\r\n",
	"good before bad":        "SET k v\r\nGET k\r\n*1\r\n$x\r\n",
	"bad inside MULTI":       "MULTI\r\nSET k w\r\n*x\r\n",
	"endless inline line":    strings.Repeat("a", 200*kib),
	"blank lines":            "\r\n\n  \r\n",
	"bare line feeds":        "SET k v\nGET k\n",
	"unbalanced quote":       "ECHO \"abc\r\n",
	"unbalanced apostrophe":  "ECHO 'abc\r\n",
	"text after a quote":     "ECHO \"a\"b\r\n",
	"inline escapes":         `SET k "\x41\n\t\"\\ \xzz"` + "\r\nGET k\r\n",
	"escapes in apostrophes": `SET k 'it\'s \n'` + "\r\nGET k\r\n",
	"inline dollar":          "$4\r\n",
	"inline across slots":    "MSET a 1 b \"\"\r\nMGET a b\r\n",
	"binary noise":           "\xff\xfe\x01\x02\r\n",
	"HTTP request":           "POST / HTTP/1.1\r\nHost: localhost\r\n\r\nSET k posted\r\n",
}

// outcome gives all replies to the input and to a PING after it, whose PONG
// shows whether the connection went on.
func outcome(t *testing.T, addr, input string, send func(*harness.Client, string)) []harness.Reply {
	t.Helper()
	client := harness.Dial(t, addr)
	defer client.Close()
	send(client, input+"PING\r\n")
	_ = client.Conn.(*net.TCPConn).CloseWrite()
	return client.UntilClosed()
}

// A server may close before it has read everything, so these ignore write errors.
func atOnce(client *harness.Client, input string) { _ = client.TrySendRaw([]byte(input)) }

func byteByByte(client *harness.Client, input string) {
	for i := 0; i < len(input) && client.TrySendRaw([]byte{input[i]}) == nil; i++ {
		time.Sleep(200 * time.Microsecond) // or the bytes would be read together
	}
}

func expectSameOutcome(t *testing.T, proxy, oracle, input string, send func(*harness.Client, string)) {
	t.Helper()
	// Redis 8.8 closes without its error when a bad argument arrives apart from its count.
	if got, want := outcome(t, proxy, input, send), outcome(t, oracle, input, atOnce); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestOddInputGetsRedissAnswerAndHarmsNoOther(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	neighbours := startNeighbours(t, s.Cluster, s.Proxy, s.Cluster.Nodes...)
	for name, input := range inOrder(oddInput) {
		t.Run(name, func(t *testing.T) {
			expectSameOutcome(t, s.Proxy.Addr, s.Oracle.Addr(), input, atOnce)
			if len(input) < kib {
				expectSameOutcome(t, s.Proxy.Addr, s.Oracle.Addr(), input, byteByByte)
			}
			s.Proxy.Dial(t).Same(harness.Dial(t, s.Oracle.Addr()), "GET", "k")
		})
	}
	for input, want := range map[string]string{
		"*2147483647\r\n":                        "a command may have at most 4194304 arguments", // Redis takes any number
		"*1\r\n$" + strings.Repeat("1", 200*kib): "too big bulk count string",
	} {
		if got := outcome(t, s.Proxy.Addr, input, atOnce); len(got) != 1 || !got[0].HasError("ERR Protocol error: "+want) {
			t.Errorf("%.20q: got %v", input, got)
		}
	}
	t.Run("commands byte by byte", func(t *testing.T) {
		input := harness.Encode([]harness.Command{{"SET", "a", "\r\n*"}, {"BITOP", "NOT", "b", "a"}, {"MGET", "a", "b"}}...)
		expectSameOutcome(t, s.Proxy.Addr, s.Oracle.Addr(), string(input), byteByByte)
	})
	neighbours.finish()
}

func TestPipelineMeansTheSameHoweverItIsFragmented(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	random := rand.New(rand.NewPCG(1, 0))
	size := func(bits int) int { return 1 + random.IntN(1<<random.IntN(bits)) }
	var commands []harness.Command
	for n := range 150 {
		key, words := fmt.Sprint("key", n%7), make([]string, size(15))
		for i := range words {
			words[i] = fmt.Sprint("word", i)
		}
		commands = append(commands, []harness.Command{
			{"APPEND", key, strings.Repeat("x", size(20))},
			{"RPUSH", "list" + key, words},
			{"EXISTS", key, words[:min(len(words), 100)]},
			{"BITOP", "OR", "result", key, "key0"},
		}[random.IntN(4)])
	}
	input := string(harness.Encode(commands...))
	expectSameOutcome(t, s.Proxy.Addr, s.Oracle.Addr(), input, func(client *harness.Client, input string) {
		for len(input) > 0 {
			n := min(size(19), len(input))
			client.SendRaw(input[:n])
			input = input[n:]
			time.Sleep(200 * time.Microsecond)
		}
	})
}

func TestAnnouncedLengthsCostNoMemory(t *testing.T) {
	c, p := startMeasured(t)
	neighbours := startNeighbours(t, c, p, c.Nodes...)
	honest, value := p.Dial(t), strings.Repeat("x", 4*mib)
	for range 5 {
		var wave []*harness.Client
		for n := range 400 {
			client := p.Dial(t)
			client.SendRaw("PING\r\n" + []string{"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$500000000\r\n", "*500000000\r\n"}[n%2])
			client.Receive()
			wave = append(wave, client)
		}
		honest.Must("SET", "large", value)
		honest.Expect(harness.Int(len(value)), "BITOP", "NOT", "inverse", "large")
		for _, client := range wave {
			must(t, client.Close())
		}
	}
	neighbours.finish()
	expectPeakRSSBelow(t, p, 128*mib)
}

func TestLargeRequestsBeforeAuthAreRefusedAsByRedis(t *testing.T) {
	t.Parallel()
	options := harness.Options{Password: "secret"}
	oracle := harness.StartStandalone(t, options)
	p := harness.StartProxy(t, harness.StartCluster(t, options))
	long := string(harness.Encode(harness.Command{"SET", "k", strings.Repeat("v", 20*kib)}))
	many := string(harness.Encode(harness.Command{"MGET", strings.Fields("a b c d e f g h i j k")}))
	for name, input := range inOrder(map[string]string{
		"small":                  "GET k\r\n",
		"long argument":          long,
		"announced 500 MB":       "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$500000000\r\n",
		"many arguments":         many,
		"after a wrong password": "AUTH wrong\r\n" + long,
		"after the password":     "AUTH secret\r\n" + many + long,
		"after RESET":            "AUTH secret\r\nRESET\r\n" + many,
	}) {
		t.Run(name, func(t *testing.T) { expectSameOutcome(t, p.Addr, oracle.Addr(), input, atOnce) })
	}
}

func TestRequestPastTheNodesLimitNeverReachesASharedLink(t *testing.T) {
	options := harness.Options{Config: []string{"proto-max-bulk-len 1mb", "client-query-buffer-limit 2mb"}}
	c := harness.StartCluster(t, options)
	p := harness.StartProxy(t, c)
	neighbours := startNeighbours(t, c, p, c.Nodes...)
	large := strings.Repeat("x", 900*kib)
	for name, commands := range map[string][]harness.Command{
		"argument":    {{"SET", "k", large + large}},
		"request":     {{"RPUSH", "k", large, large, large}},
		"transaction": {{"MULTI"}, {"RPUSH", "k", large}, {"RPUSH", "k", large}, {"RPUSH", "k", large}, {"RPUSH", "k", large}, {"EXEC"}},
	} {
		for range 4 {
			replies := outcome(t, p.Addr, string(harness.Encode(commands...)), atOnce)
			if !slices.ContainsFunc(replies, harness.Reply.IsError) {
				t.Errorf("%s: got %v", name, replies)
			}
		}
	}
	client := p.Dial(t)
	client.Expect(harness.Int(0), "EXISTS", "k")
	client.Pipeline(harness.Command{"MULTI"}, harness.Command{"RPUSH", "k", large}, harness.Command{"RPUSH", "k", large})
	client.Expect(harness.Array(harness.Int(1), harness.Int(2)), "EXEC")
	neighbours.finish()
	if closed := harness.InfoInt(t, c.OwnerOf(t, "k"), "client_query_buffer_limit_disconnections"); closed > 0 {
		t.Errorf("the node closed %d links", closed)
	}
}

func TestClientPastTheMostIsTurnedAway(t *testing.T) {
	p := harness.StartProxy(t, harness.SharedCluster(t, harness.Redis88), "--max-clients", "2")
	first, second := p.Dial(t), p.Dial(t)
	first.Must("PING")
	second.Must("PING")
	if got := p.Dial(t).UntilClosed(); !slices.Equal(got, []harness.Reply{"-ERR max number of clients reached\r\n"}) {
		t.Errorf("got %v", got)
	}
	must(t, first.Close())
	harness.Until(t, "its place is free", func() bool {
		reply, _ := p.Dial(t).TryDo("PING")
		return reply == harness.Pong
	})
	second.Must("PING")
}
