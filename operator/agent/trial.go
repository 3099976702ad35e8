package agent

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/operator/node"
)

const (
	trialTimeout = 30 * time.Second
	trialPoll    = 5 * time.Millisecond
)

// setup is settings as this server understands them.
type setup struct {
	node.Settings
	// config holds the settings that it accepts. values holds every setting in its own spelling, defaults too.
	config, values map[string]string
	// users holds the rules of each user that it accepts.
	users    map[string][]string
	rejected []string
}

// refusal is what a server printed as it refused to start. Its last line is the reason.
type refusal struct{ output string }

func (r refusal) Error() string { return r.output[strings.LastIndexByte(r.output, '\n')+1:] }

// try asks a throwaway server what the settings mean. A mistake thus never reaches the real one, where it
// would keep every restarted node down, and a setting that is taken away gets this version's default.
func (a *agent) try(ctx context.Context, settings node.Settings) (*setup, error) {
	s := &setup{Settings: settings, config: map[string]string{"maxmemory": strconv.FormatInt(a.MaxMemory, 10)}}
	wanted := maps.Clone(s.config)
	maps.Copy(wanted, settings.Config)
	learn := func(ctx context.Context, trial *redis.Client) error { return a.learn(ctx, trial, s) }

	err := a.withTrial(ctx, wanted, learn)
	if _, refused := errors.AsType[refusal](err); !refused {
		s.config = wanted
		return s, err
	}
	for _, name := range slices.Sorted(maps.Keys(settings.Config)) {
		candidate := maps.Clone(s.config)
		candidate[name] = settings.Config[name]
		err := a.withTrial(ctx, candidate, func(context.Context, *redis.Client) error { return nil })
		if why, refused := errors.AsType[refusal](err); refused {
			s.rejected = append(s.rejected, fmt.Sprintf("config.%s: %s", name, why))
			// A mistyped change keeps the value in force, and does not fall back to the default.
			if a.inForce != nil && a.inForce.config[name] != "" {
				s.config[name] = a.inForce.config[name]
			}
			continue
		} else if err != nil {
			return nil, err
		}
		s.config = candidate
	}
	return s, a.withTrial(ctx, s.config, learn)
}

func (a *agent) learn(ctx context.Context, trial *redis.Client, s *setup) error {
	names := slices.Collect(maps.Keys(s.Config))
	if a.inForce != nil {
		names = slices.AppendSeq(names, maps.Keys(a.inForce.config))
	}
	// "*" leaves out hidden settings.
	values, err := getConfig(ctx, trial, append(names, "*"))
	if err != nil {
		return err
	}
	s.values, s.users = values, map[string][]string{}
	for _, user := range s.Users {
		rules := append([]string{"reset", "on"}, strings.Fields(user.Rules)...)
		for _, hash := range user.Hashes {
			rules = append(rules, "#"+hash)
		}
		err := trial.Do(ctx, words([]string{"acl", "setuser", "candidate"}, rules)...).Err()
		if why, refused := errors.AsType[redis.Error](err); refused {
			s.rejected = append(s.rejected, fmt.Sprintf("users[%s].rules: %s", user.Name, why))
			continue
		} else if err != nil {
			return err
		}
		s.users[user.Name] = rules
	}
	return nil
}

// withTrial runs a server that has no data.
func (a *agent) withTrial(ctx context.Context, config map[string]string, use func(context.Context, *redis.Client) error) error {
	ctx, stop := context.WithTimeout(ctx, trialTimeout)
	defer stop()
	return a.withServer(ctx, config, use)
}

// withServer runs a server that no client can reach, until use returns. The error is a refusal if it does not start.
func (a *agent) withServer(ctx context.Context, config map[string]string, use func(context.Context, *redis.Client) error) error {
	dir := a.runFile("trial")
	if err := errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o700)); err != nil {
		return err
	}
	socket := filepath.Join(dir, "server.sock")
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var output bytes.Buffer
	server := exec.CommandContext(ctx, a.Server, "-")
	server.Stdin = strings.NewReader(a.preamble() + render(map[string]string{"dir": dir}) + render(config) + render(map[string]string{"port": "0", "unixsocket": socket}))
	server.Stdout, server.Stderr = &output, &output
	if err := server.Start(); err != nil {
		return err
	}
	ended := make(chan struct{})
	go func() { _ = server.Wait(); close(ended) }()
	defer func() { stop(); <-ended }()

	trial := node.NewClient(redis.Options{Network: "unix", Addr: socket})
	defer func() { _ = trial.Close() }()
	for {
		if _, err := os.Stat(socket); err == nil && trial.Ping(ctx).Err() == nil {
			return use(ctx, trial)
		}
		select {
		case <-ended:
			if ctx.Err() != nil {
				return fmt.Errorf("try the settings: %w", ctx.Err())
			}
			return refusal{strings.TrimSpace(output.String())}
		case <-time.After(trialPoll):
		}
	}
}

// render writes lines of redis.conf. Each value is one quoted word, whatever bytes it holds.
func render(config map[string]string) string {
	var out strings.Builder
	for _, name := range slices.Sorted(maps.Keys(config)) {
		fmt.Fprintf(&out, "%s %s\n", quote(name), quote(config[name]))
	}
	return out.String()
}

func quote(text string) string {
	quoted := []byte{'"'}
	for _, b := range []byte(text) {
		if b < ' ' || b > '~' || b == '"' || b == '\\' {
			quoted = fmt.Appendf(quoted, `\x%02x`, b)
		} else {
			quoted = append(quoted, b)
		}
	}
	return string(append(quoted, '"'))
}

func words(lists ...[]string) []any {
	var command []any
	for _, word := range slices.Concat(lists...) {
		command = append(command, word)
	}
	return command
}
