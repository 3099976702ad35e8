package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/bitspan/bitspan/operator/node"
)

// retryInterval spaces the attempts to apply settings after one has failed.
const retryInterval = 2 * time.Second

// upkeep is what the agent remembers between its checks of a running server.
type upkeep struct {
	revision string
	retryAt  time.Time
	// noFailoverSince is when the server was first seen to be barred from elections.
	noFailoverSince time.Time
}

func (u *upkeep) interval() time.Duration {
	if u.revision == "" {
		return checkInterval
	}
	return idleInterval
}

func (u *upkeep) run(ctx context.Context, a *agent) {
	// Settings wait for the load to end: turning AOF on or off before that would lose data.
	if time.Now().Before(u.retryAt) || a.local.DBSize(ctx).Err() != nil {
		return
	}
	if err := errors.Join(u.followSettings(ctx, a), u.allowFailover(ctx, a)); err != nil && ctx.Err() == nil {
		a.Logger.Error("cannot apply the settings", "error", err)
		u.retryAt = time.Now().Add(retryInterval)
	}
	a.update(func(r *node.Report) { r.Saves = a.saves() })
}

func (u *upkeep) followSettings(ctx context.Context, a *agent) error {
	settings, revision, err := a.readSettings()
	if err != nil || revision == u.revision {
		return err
	}
	next, err := a.try(ctx, settings)
	if err != nil {
		return err
	}
	if err := a.applyLogins(ctx, next); err != nil {
		return err
	}
	needRestart, err := a.applyConfig(ctx, next)
	if err != nil {
		return err
	}
	u.revision = revision
	a.update(func(r *node.Report) {
		r.Revision, r.NeedRestart, r.Rejected, r.Saves = revision, needRestart, next.rejected, a.saves()
	})
	a.Logger.Info("applied the settings", "revision", revision, "needRestart", needRestart, "rejected", next.rejected)
	return nil
}

func (u *upkeep) allowFailover(ctx context.Context, a *agent) error {
	value, err := a.local.ConfigGet(ctx, node.NoFailoverSetting).Result()
	switch {
	case err != nil:
		return err
	case value[node.NoFailoverSetting] != "yes":
		u.noFailoverSince = time.Time{}
	case u.noFailoverSince.IsZero():
		u.noFailoverSince = time.Now()
	case time.Since(u.noFailoverSince) > node.NoFailoverLimit:
		return a.local.ConfigSet(ctx, node.NoFailoverSetting, "no").Err()
	}
	return nil
}

// applyLogins changes users one by one, since ACL LOAD would close their connections on some versions.
func (a *agent) applyLogins(ctx context.Context, next *setup) error {
	pipe := a.local.Pipeline()
	for name, rules := range next.users {
		pipe.Do(ctx, words([]string{"acl", "setuser", name}, rules)...)
	}
	for _, old := range a.inForce.Users {
		if !slices.ContainsFunc(next.Users, func(u node.User) bool { return u.Name == old.Name }) {
			pipe.Do(ctx, "acl", "deluser", old.Name)
		}
	}
	pipe.ConfigSet(ctx, "masterauth", string(next.ReplicationPassword))
	if next.TLS != nil {
		files, err := a.writeCertificate(next.TLS)
		if err != nil {
			return err
		}
		// Setting one name, even to the same value, has the server read all three files again.
		pipe.ConfigSet(ctx, "tls-cert-file", files["tls-cert-file"])
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return err
	}
	a.inForce.Settings = next.Settings
	return nil
}

// applyConfig sets what has changed, and returns the settings that the server takes only at its start.
func (a *agent) applyConfig(ctx context.Context, next *setup) (needRestart []string, err error) {
	names := maps.Clone(a.inForce.config)
	maps.Copy(names, next.config)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		value, known := next.values[name]
		if known && value != a.inForce.values[name] {
			err := a.local.ConfigSet(ctx, name, value).Err()
			if err != nil && (strings.Contains(err.Error(), "immutable") || strings.Contains(err.Error(), "protected")) {
				needRestart = append(needRestart, name)
				continue
			} else if err != nil {
				return nil, fmt.Errorf("set %s: %w", name, err)
			}
			a.inForce.values[name] = value
		}
		if text, wanted := next.config[name]; wanted {
			a.inForce.config[name] = text
		} else {
			delete(a.inForce.config, name)
		}
	}
	return needRestart, a.dropStaleLog(ctx)
}

// dropStaleLog removes a log that is no longer written, which the next start would otherwise load.
func (a *agent) dropStaleLog(ctx context.Context) error {
	if a.inForce.values["appendonly"] == "yes" || !a.has(logDir) {
		return nil
	}
	if a.inForce.values["save"] != "" {
		info, err := a.local.InfoMap(ctx, "persistence").Result()
		if err != nil {
			return err
		}
		if a.logDroppedAt.IsZero() {
			a.logDroppedAt = time.Now()
		}
		if saved, _ := strconv.ParseInt(info["Persistence"]["rdb_last_save_time"], 10, 64); saved <= a.logDroppedAt.Unix() {
			return errors.Join(errors.New("waiting for a snapshot to replace the log"), a.local.Do(ctx, "bgsave", "schedule").Err())
		}
	}
	a.logDroppedAt = time.Time{}
	return errors.Join(os.RemoveAll(a.dataFile(logManifest)), os.RemoveAll(a.dataFile(logDir)))
}
