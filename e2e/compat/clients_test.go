package compat

import (
	"bytes"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/bitspan/bitspan/e2e/harness"
)

// The clients that need Python or Node.js are tested in e2e/clients.

func TestGoRedis(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		ctx := t.Context()
		c := redis.NewClient(&redis.Options{Addr: harness.Shared(t, engine).Proxy.Addr})
		defer c.Close()
		check := func(cmd redis.Cmder, want string) {
			t.Helper()
			if cmd.Err() != nil || !strings.HasSuffix(cmd.String(), ": "+want) {
				t.Errorf("%v, want %s", cmd, want)
			}
		}

		if _, err := c.Pipelined(ctx, func(p redis.Pipeliner) error {
			p.SetBit(ctx, "a", 42, 1)
			p.SetBit(ctx, "b", 42, 1)
			return nil
		}); err != nil {
			t.Fatal(err)
		}
		if err := c.Watch(ctx, func(tx *redis.Tx) error {
			_, err := tx.TxPipelined(ctx, func(p redis.Pipeliner) error {
				p.BitOpAnd(ctx, "c", "a", "b")
				p.Expire(ctx, "c", time.Minute)
				return nil
			})
			return err
		}, "c"); err != nil {
			t.Fatal(err)
		}
		check(c.BitCount(ctx, "c", nil), "1")
		script := redis.NewScript("return redis.call('STRLEN', KEYS[1])")
		var keys []string
		for key := range c.Scan(ctx, 0, "", 1).Iterator().Vals(ctx) {
			keys = append(keys, key)
			check(script.Run(ctx, c, []string{key}), "6")
		}
		check(c.Del(ctx, keys...), "3")
		c.RPush(ctx, "b", "x")
		check(c.BLPop(ctx, 0, "a", "b"), "[b x]")
		if commands, err := c.Command(ctx).Result(); err != nil || commands["bitspan.count"] == nil {
			t.Errorf("COMMAND gave %d commands and %v", len(commands), err)
		}
		if info, err := c.ClientInfo(ctx).Result(); err != nil || !strings.HasPrefix(info.LibName, "go-redis") {
			t.Errorf("CLIENT INFO gave %+v, %v", info, err)
		}

		subscription := c.Subscribe(ctx, "news")
		defer subscription.Close()
		if _, err := subscription.Receive(ctx); err != nil {
			t.Fatal(err)
		}
		check(c.Publish(ctx, "news", "hello"), "1")
		if message, err := subscription.ReceiveMessage(ctx); err != nil || message.Payload != "hello" {
			t.Errorf("received %v, %v", message, err)
		}
	})
}

func TestRueidisWithItsCache(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		s, ctx := harness.Shared(t, engine), t.Context()
		c, err := rueidis.NewClient(rueidis.ClientOption{InitAddress: []string{s.Proxy.Addr}})
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		if c.Mode() != rueidis.ClientModeStandalone {
			t.Fatalf("rueidis took the proxy for a %s", c.Mode())
		}
		writer := s.Proxy.Dial(t)
		writer.Must("MSET", "a", 1, "b", 2, "c", 3)
		cached := func(want string) func() bool {
			return func() bool {
				result := c.DoCache(ctx, c.B().Mget().Key("a", "b", "c").Cache(), time.Hour)
				values, _ := result.AsStrSlice()
				return strings.Join(values, " ") == want && c.DoCache(ctx, c.B().Get().Key("b").Cache(), time.Hour).IsCacheHit()
			}
		}
		harness.Until(t, "the values are cached", cached("1 2 3"))
		for i := range 20 {
			writer.Must("SET", "b", i)
			harness.Until(t, "the cache has the new value", cached(fmt.Sprintf("1 %d 3", i)))
		}
	})
}

func runTool(t *testing.T, s *harness.Stack, tool string, input []byte, args ...string) string {
	t.Helper()
	host, port, _ := net.SplitHostPort(s.Proxy.Addr)
	cmd := exec.CommandContext(t.Context(), harness.Redis88.Tool(t, tool), append([]string{"-h", host, "-p", port}, args...)...)
	cmd.Stdin = bytes.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func TestRedisCLI(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	var keys []string
	input := []byte("RPUSH list 1 2 3\r\nSETRANGE big 9999 x\r\n")
	for i := range 2000 {
		keys = append(keys, fmt.Sprint("key:", i))
		input = append(input, harness.Encode(command{"SET", keys[i], i})...)
	}
	if output := runTool(t, s, "cli", input, "--pipe"); !strings.Contains(output, "errors: 0, replies: 2002") {
		t.Errorf("--pipe said %s", output)
	}
	scanned := words(runTool(t, s, "cli", nil, "--scan", "--pattern", "key:*"))
	if !slices.Equal(slices.Sorted(slices.Values(scanned)), slices.Sorted(slices.Values(keys))) {
		t.Errorf("--scan listed %d keys of %d", len(scanned), len(keys))
	}
	output := runTool(t, s, "cli", nil, "--bigkeys")
	for _, want := range []string{"Sampled 2002 keys", `"big" has 10000 bytes`, `"list" has 3 items`} {
		if !strings.Contains(output, want) {
			t.Errorf("--bigkeys did not say %s:\n%s", want, output)
		}
	}
}

func TestRedisBenchmarkRunsItsDefaultTests(t *testing.T) {
	s := harness.Shared(t, harness.Redis88)
	// It stops at the first error reply, and warns if CONFIG GET fails.
	output := runTool(t, s, "benchmark", nil, "-n", "300", "--csv")
	if strings.Contains(strings.ToLower(output), "error") || strings.Contains(output, "WARNING") || !strings.Contains(output, `"MSET (10 keys)"`) {
		t.Errorf("redis-benchmark said:\n%s", output)
	}
	s.Proxy.Dial(t).Expect(harness.Bulk("300"), "GET", "counter:__rand_int__")
}
