package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/internal/agentapi"
	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
)

// A restore makes a node's files in a folder of their own. They become the node's only once the operator has seen
// every shard's ready, so no server ever starts on a part of a backup.
const (
	restoreDir = "bitspan-restore"
	// readyFile, in that folder, is written last. Its lines are the backup's URL, and which file of it this is.
	readyFile = "ready"
	// baseFile is where a log keeps the RDB file that it starts from.
	baseFile = "appendonly.aof.1.base.rdb"

	// memorySlack, in percent, lets a backup of a full node into a node of the same size.
	memorySlack = 10
	deleteBatch = 1000
)

// restoreWindow is the time before a blank node's first start, in which it may be filled.
type restoreWindow struct {
	open  context.Context
	close context.CancelFunc
	// filling is held by fill, and taken by Run's goroutine to wait for that.
	filling sync.Mutex
}

// openRestoreWindow comes before the first report, whose AwaitsRestore is what proves that the volume is blank.
func (a *agent) openRestoreWindow() error {
	a.window.open, a.window.close = context.WithCancel(context.Background())
	settings, _, err := a.readSettings()
	blank := !slices.ContainsFunc([]string{tableFile, spareFile, recordFile, snapshotFile, logDir}, a.has)
	a.report.AwaitsRestore = settings.Restoring && blank
	if !a.report.AwaitsRestore {
		a.window.close()
		return errors.Join(err, a.installRestored(settings.Restored))
	}
	return err
}

// awaitRestore returns when the restore has ended, either way, or ctx has.
func (a *agent) awaitRestore(ctx context.Context) error {
	for a.window.open.Err() == nil {
		settings, revision, err := a.readSettings()
		if err != nil {
			return err
		}
		if !settings.Restoring {
			a.window.close()
			a.window.filling.Lock()
			defer a.window.filling.Unlock()
			defer a.update(func(r *node.Report) { r.AwaitsRestore, r.Revision = false, "" })
			return a.installRestored(settings.Restored)
		}
		// The operator has the mount refreshed only where it sees an older revision.
		a.update(func(r *node.Report) { r.Revision = revision })
		if !pause(ctx, checkInterval) {
			return nil
		}
	}
	return nil
}

func (a *agent) restoreFile(names ...string) string {
	return filepath.Join(append([]string{a.DataDir, restoreDir}, names...)...)
}

// installRestored makes the restored files the node's, if they are of the backup at url, and else deletes them.
// The table goes last, and whatever a crash cuts short is done again.
func (a *agent) installRestored(url string) error {
	ready, _ := os.ReadFile(a.restoreFile(readyFile)) // there is usually none
	if url != "" && strings.HasPrefix(string(ready), url+"\n") && !a.has(tableFile) && !a.has(recordFile) {
		for _, name := range []string{logDir, tableFile} {
			if err := os.Rename(a.restoreFile(name), a.dataFile(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		if err := syncPath(a.DataDir); err != nil {
			return err
		}
		a.Logger.Info("restored", "url", url)
	}
	return os.RemoveAll(a.restoreFile())
}

// fill makes the files of a primary that has the file's slots and keys, and knows no other node.
func (a *agent) fill(ctx context.Context, url string, file *agentapi.File, download func(io.Writer) error) error {
	a.window.filling.Lock()
	defer a.window.filling.Unlock()
	if a.window.open.Err() != nil {
		return errors.New("this node has started, and a restore never overwrites one")
	}
	ready := fmt.Sprintf("%s\n%s %s %s\n", url, file.GetName(), file.GetSha256(), file.GetSlots())
	if was, _ := os.ReadFile(a.restoreFile(readyFile)); string(was) == ready {
		return nil
	}
	slots, errSlots := step.ParseSlots(file.GetSlots())
	settings, _, errSettings := a.readSettings()
	if err := errors.Join(errSlots, errSettings); err != nil {
		return err
	}
	setup, err := a.try(ctx, settings)
	if err != nil {
		return err
	}
	// Loading takes no notice of maxmemory, so the kernel would end the container.
	if limit, _ := strconv.ParseInt(setup.values["maxmemory"], 10, 64); limit > 0 && file.GetMemory() > limit+limit*memorySlack/100 {
		return fmt.Errorf("%s needs %d MiB of memory, and maxmemory is %d MiB; give the nodes more memory until the restore is done",
			file.GetName(), file.GetMemory()>>20, limit>>20)
	}

	if err := a.writeLog(download); err != nil {
		return errors.Join(err, os.RemoveAll(a.restoreFile()))
	}
	config := maps.Clone(setup.config)
	maps.Copy(config, map[string]string{
		"dir": a.restoreFile(), "loglevel": "warning", "maxmemory": "0", "save": "", "appendonly": "yes", "appendfsync": "always",
		"auto-aof-rewrite-percentage": "0", "cluster-enabled": "yes", "cluster-require-full-coverage": "no",
		"cluster-port": strconv.Itoa(a.BusPort), "bind": cmp.Or(a.Listen, "127.0.0.1"),
	})
	// Only a server knows whether it can load a file: its version, its modules and its databases all matter.
	err = a.withServer(ctx, config, func(ctx context.Context, server *redis.Client) error { return ownSlots(ctx, server, slots) })
	if why, refused := errors.AsType[refusal](err); refused {
		lines := strings.Split(why.output, "\n") // the cause comes before the line that gives up
		err = fmt.Errorf("this server cannot load %s, which %s wrote; use an image and a config that can: %s",
			file.GetName(), file.GetServer(), strings.Join(lines[max(0, len(lines)-2):], "; "))
	}
	if err != nil {
		return errors.Join(err, os.RemoveAll(a.restoreFile()))
	}
	return errors.Join(writeFile(a.restoreFile(readyFile), []byte(ready)), syncPath(a.DataDir))
}

// writeLog stores the RDB file as the start of a log. A node that keeps no log drops that once it has loaded it,
// where a snapshot would stay and be loaded again after a crash.
func (a *agent) writeLog(download func(io.Writer) error) error {
	if err := errors.Join(os.RemoveAll(a.restoreFile()), os.MkdirAll(a.restoreFile(logDir), 0o770)); err != nil {
		return err
	}
	base, err := os.OpenFile(a.restoreFile(logDir, baseFile), os.O_CREATE|os.O_WRONLY, 0o660)
	if err != nil {
		return err
	}
	if err := errors.Join(download(base), base.Sync(), base.Close()); err != nil {
		return err
	}
	return writeFile(a.restoreFile(logManifest), []byte("file "+baseFile+" seq 1 type b\n"))
}

// ownSlots leaves the server with exactly these slots. At its start it has claimed those that it has keys of,
// which can include some that had just moved away when the backup was taken.
func ownSlots(ctx context.Context, server *redis.Client, slots step.Slots) error {
	_, state, err := node.Read(ctx, server)
	if err != nil {
		return err
	}
	strays := state.Slots.Minus(slots)
	if len(strays) > 0 {
		if err := deleteKeys(ctx, server, strays); err != nil {
			return err
		}
	}
	_, err = server.Pipelined(ctx, func(pipe redis.Pipeliner) error {
		for _, r := range strays {
			pipe.Do(ctx, "cluster", "delslotsrange", r.First, r.Last)
		}
		if missing := slots.Minus(state.Slots); len(missing) > 0 {
			pipe.Do(ctx, node.WithRanges(missing, "cluster", "addslotsrange")...)
		}
		pipe.ClusterSaveConfig(ctx)
		return nil
	})
	return err
}

func deleteKeys(ctx context.Context, server *redis.Client, slots step.Slots) error {
	// A primary takes no write in its first seconds.
	for !strings.Contains(server.ClusterInfo(ctx).Val(), "cluster_state:ok") {
		if !pause(ctx, checkInterval) {
			return ctx.Err()
		}
	}
	keyspace, err := server.Info(ctx, "keyspace").Result()
	if err != nil {
		return err
	}
	conn := server.Conn()
	defer func() { _ = conn.Close() }()
	for database := range node.ParseInfo(keyspace).Group("db") {
		if err := conn.Do(ctx, "select", database).Err(); err != nil {
			return err
		}
		for slot := range slots.Each {
			for {
				keys, err := conn.ClusterGetKeysInSlot(ctx, slot, deleteBatch).Result()
				if err == nil && len(keys) == 0 {
					break
				} else if err == nil {
					err = conn.Unlink(ctx, keys...).Err()
				}
				if err != nil {
					return err
				}
			}
		}
	}
	return nil
}
