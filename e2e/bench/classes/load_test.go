package classes

import (
	"crypto/sha1"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/internal/resp"
)

// trip is commands that are sent together, and the number of their replies.
type trip struct {
	wire    []byte
	replies int
}

// makeRounds fills in a row's words beforehand, so that the load costs little CPU.
func makeRounds(r row, s size, client int) [][]trip {
	count := 64
	if s == large {
		count = 2
	}
	random, value := rand.New(rand.NewPCG(1, uint64(client))), strings.Repeat("v", s.text)
	rounds := make([][]trip, count)
	for i := range rounds {
		known := strings.NewReplacer("<c>", strconv.Itoa(client), "<v>", value, "<m>", fmt.Sprint("member:", i))
		for _, text := range r.round {
			var commands []harness.Command
			for line := range strings.SplitSeq(text, ";") {
				var command harness.Command
				for word := range strings.FieldsSeq(line) {
					command = append(command, known.Replace(strings.ReplaceAll(word, "<n>", strconv.Itoa(random.IntN(spread)))))
				}
				commands = append(commands, command)
			}
			rounds[i] = append(rounds[i], trip{harness.Encode(commands...), len(commands)})
		}
	}
	return rounds
}

func sha(script string) string { return fmt.Sprintf("%x", sha1.Sum([]byte(script))) }

// client sends its rounds in a closed loop.
type client struct {
	conn   *harness.Client
	reader *resp.Reader
	rounds [][]trip
	done   int
}

// load is the clients of one side, dealt out over its addresses.
type load []*client

func newLoad(t testing.TB, addrs []string, rounds [][][]trip) (l load) {
	for i, own := range rounds {
		conn := harness.Dial(t, addrs[i%len(addrs)])
		l = append(l, &client{conn: conn, reader: resp.NewReader(conn.Conn), rounds: own})
	}
	return l
}

func (l load) close() {
	for _, c := range l {
		_ = c.conn.Close()
	}
}

// round sends the next round, and shows each reply to see. An error, a timeout
// or an aborted transaction is no round.
func (c *client) round(see func(resp.Value)) error {
	for _, trip := range c.rounds[c.done%len(c.rounds)] {
		if _, err := c.conn.Write(trip.wire); err != nil {
			return err
		}
		for range trip.replies {
			reply, err := c.reader.Value(nil)
			if err != nil {
				return err
			}
			if reply.Err() != nil || reply.Kind() == resp.Array && reply.IsNull() {
				return fmt.Errorf("%s answered %.200q", c.conn.RemoteAddr(), reply)
			}
			see(reply)
		}
	}
	c.done++
	return nil
}

// run keeps the load up for d, and gives the rounds done and the time that they took.
func (l load) run(t testing.TB, d time.Duration) (rounds int, took time.Duration) {
	var group errgroup.Group
	start := time.Now()
	for _, c := range l {
		rounds -= c.done
		group.Go(func() error {
			err := c.conn.SetDeadline(start.Add(d + harness.Patience))
			for first := true; err == nil && (first || time.Since(start) < d); first = false {
				err = c.round(func(resp.Value) {})
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	for _, c := range l {
		rounds += c.done
	}
	return rounds, time.Since(start)
}

// replies gives those of one round, each with its elements sorted, since a set has no order.
func (l load) replies(t testing.TB) (all []harness.Reply) {
	err := l[0].round(func(value resp.Value) {
		reply := harness.Reply(value)
		if reply.Kind() == resp.Array {
			reply = reply.Sorted()
		}
		all = append(all, reply)
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}
