package agent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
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
	drift           drift
	recorder        recorder
	// loaded is set once the server has loaded its files.
	loaded bool
}

func newUpkeep() *upkeep {
	return &upkeep{drift: drift{fixed: map[string]bool{}, users: map[string]string{}}}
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
	u.loaded = true
	if err := errors.Join(u.followSettings(ctx, a), u.allowFailover(ctx, a), u.repair(ctx, a), a.expireAside()); err != nil && ctx.Err() == nil {
		a.Logger.Error("cannot look after the server", "error", err)
		u.retryAt = time.Now().Add(retryInterval)
	}
	a.update(func(r *node.Report) { r.Saves = a.saves() })
}

// repair undoes what was changed under the server, and records how far its files reach.
func (u *upkeep) repair(ctx context.Context, a *agent) error {
	return errors.Join(u.drift.restoreConfig(ctx, a), u.drift.restoreUsers(ctx, a), a.keepTable(ctx), u.recorder.run(ctx, a))
}

func (u *upkeep) followSettings(ctx context.Context, a *agent) error {
	settings, revision, err := a.adoptSettings()
	if err != nil || revision == u.revision {
		return err
	}
	next, err := a.try(ctx, settings)
	if err != nil {
		return err
	}
	if err := u.applyLogins(ctx, a, next); err != nil {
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

func (u *upkeep) applyLogins(ctx context.Context, a *agent, next *setup) error {
	if err := u.drift.setUsers(ctx, a, next.users); err != nil {
		return err
	}
	maps.Copy(a.inForce.users, next.users)
	pipe := a.local.Pipeline()
	for _, old := range a.inForce.Users {
		if !slices.ContainsFunc(next.Users, func(u node.User) bool { return u.Name == old.Name }) {
			pipe.Do(ctx, "acl", "deluser", old.Name)
			delete(a.inForce.users, old.Name)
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
	a.inForce.Settings, a.owned["masterauth"] = next.Settings, string(next.ReplicationPassword)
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
			if err != nil && needsRestart(err) {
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
		info, err := a.local.Info(ctx, "persistence").Result()
		if err != nil {
			return err
		}
		if a.logDroppedAt.IsZero() {
			a.logDroppedAt = time.Now()
		}
		if node.ParseInfo(info).Number("rdb_last_save_time") <= a.logDroppedAt.Unix() {
			return errors.Join(errors.New("waiting for a snapshot to replace the log"), a.local.Do(ctx, "bgsave", "schedule").Err())
		}
	}
	a.logDroppedAt = time.Time{}
	// In this order, no moment looks like the loss of a log, or of a part of one.
	r, stale := a.record, a.dataFile(logDir+".stale")
	r.Log = nil
	if err := errors.Join(a.writeRecord(r), os.RemoveAll(stale)); err != nil {
		return err
	}
	return errors.Join(os.Rename(a.dataFile(logDir), stale), os.RemoveAll(stale))
}
