package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// keptAtDefault are settings that no spec may hold, since the operator counts on their defaults.
var keptAtDefault = []string{
	"cluster-announce-bus-port", "cluster-announce-port", "cluster-announce-tls-port", "cluster-preferred-endpoint-type",
	"cluster-replica-validity-factor", "repl-diskless-load", "replica-announce-ip", "replica-announce-port", "replica-announced",
	"replica-read-only", "shutdown-on-sigterm",
}

// drift puts back the settings and users that the spec or the operator owns, after a client has changed them.
// It leaves the other settings alone: applications set some, such as notify-keyspace-events.
type drift struct {
	// fixed holds the settings that the server takes only at its start, and reports otherwise than it was given them.
	fixed map[string]bool
	// users holds each user's line of ACL LIST, from when the agent last set it.
	users map[string]string
}

func (d *drift) restoreConfig(ctx context.Context, a *agent) error {
	want := map[string]string{}
	for _, name := range slices.AppendSeq(slices.Clone(keptAtDefault), maps.Keys(a.inForce.config)) {
		if value, known := a.inForce.values[name]; known {
			want[name] = value
		}
	}
	maps.Copy(want, a.owned)
	have, err := getConfig(ctx, a.local, slices.Collect(maps.Keys(want)))
	if err != nil {
		return err
	}
	var errs []error
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if value, known := have[name]; !known || value == want[name] || d.fixed[name] {
			continue
		}
		switch err := a.local.ConfigSet(ctx, name, want[name]).Err(); {
		case err == nil:
			a.notify(noticeRestored, "put back the setting %s, which a client had changed; spec.config is the place to change settings", name)
		case needsRestart(err):
			d.fixed[name] = true
		default:
			errs = append(errs, fmt.Errorf("put back %s: %w", name, err))
		}
	}
	return errors.Join(errs...)
}

func getConfig(ctx context.Context, client *redis.Client, names []string) (map[string]string, error) {
	values := redis.NewMapStringStringCmd(ctx, words([]string{"config", "get"}, names)...)
	_ = client.Process(ctx, values) // the reply holds the error
	return values.Result()
}

// needsRestart reports whether CONFIG SET failed for a setting that the server takes only at its start.
func needsRestart(err error) bool {
	return strings.Contains(err.Error(), "immutable") || strings.Contains(err.Error(), "protected")
}

func (d *drift) restoreUsers(ctx context.Context, a *agent) error {
	lines, err := a.local.ACLList(ctx).Result()
	if err != nil {
		return err
	}
	have, changed := byUser(lines), map[string][]string{}
	for name, rules := range a.inForce.users {
		if set, known := d.users[name]; known && have[name] != set {
			changed[name] = rules
		}
	}
	if len(changed) == 0 {
		return nil
	}
	if err := d.setUsers(ctx, a, changed); err != nil {
		return err
	}
	a.notify(noticeRestored, "put back the users %s, which a client had changed; spec.users and their Secrets are the place to change them",
		strings.Join(slices.Sorted(maps.Keys(changed)), ", "))
	return nil
}

// setUsers changes users one by one, since ACL LOAD would close their connections on some versions.
func (d *drift) setUsers(ctx context.Context, a *agent, users map[string][]string) error {
	pipe := a.local.Pipeline()
	for name, rules := range users {
		pipe.Do(ctx, words([]string{"acl", "setuser", name}, rules)...)
	}
	lines := pipe.ACLList(ctx)
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	for name, line := range byUser(lines.Val()) {
		if users[name] != nil {
			d.users[name] = line
		}
	}
	return nil
}

func byUser(lines []string) map[string]string {
	users := map[string]string{}
	for _, line := range lines {
		name, rules, _ := strings.Cut(strings.TrimPrefix(line, "user "), " ")
		users[name] = rules
	}
	return users
}
