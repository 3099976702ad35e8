package agent

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
)

// Names in the data directory.
const (
	tableFile    = "nodes.conf"
	snapshotFile = "dump.rdb"
	logDir       = "appendonlydir"
	logManifest  = logDir + "/appendonly.aof.manifest"
	// completeFile is there between an orderly shutdown that saved the data and the next start.
	completeFile = "bitspan-complete"
	// spareFile is the agent's copy of the table, and recordFile its record of the data.
	spareFile  = "bitspan-table"
	recordFile = "bitspan-record"
	// asideDir has a folder of files for each time that the node could not use them.
	asideDir = "bitspan-set-aside"
)

// table is the node's saved view of the cluster. It is empty before the first start.
type table struct {
	text, id string
	*step.Node
}

// wholeTable matches what a server writes: lines that start with an ID, and then its variables.
var wholeTable = regexp.MustCompile(`^([0-9a-f]{40} [ -~]+\n)+vars [ -~]+\n$`)

// readTable returns an empty table if the file is missing or damaged.
func (a *agent) readTable(name string) (table, error) {
	text, err := os.ReadFile(a.dataFile(name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return table{}, err
	}
	if id, view, err := node.ParseTable(string(text)); err == nil && id != "" && wholeTable.Match(text) {
		return table{string(text), id, view}, nil
	}
	return table{Node: &step.Node{}}, nil
}

// keepTable copies the table to the spare, or has the server write it again if it was damaged under the server.
func (a *agent) keepTable(ctx context.Context) error {
	saved, errSaved := a.readTable(tableFile)
	spare, errSpare := a.readTable(spareFile)
	switch err := errors.Join(errSaved, errSpare); {
	case err != nil:
		return err
	case saved.id == "":
		if err := a.local.ClusterSaveConfig(ctx).Err(); err != nil {
			return err
		}
		a.notify(noticeRewritten, "%s was damaged while the server ran, and has been written again", tableFile)
	case saved.text != spare.text:
		a.update(func(r *node.Report) { r.ID = saved.id })
		return writeFile(a.dataFile(spareFile), []byte(saved.text))
	}
	return nil
}

func (a *agent) has(name string) bool {
	_, err := os.Stat(a.dataFile(name))
	return err == nil
}

// measureVolume counts a volume with no free inode as full. It gives zeros where the system does not say.
func (a *agent) measureVolume() node.Volume {
	var stat syscall.Statfs_t
	if syscall.Statfs(a.DataDir, &stat) != nil {
		return node.Volume{}
	}
	bytes := func(blocks uint64) int64 { return int64(blocks * uint64(stat.Bsize)) }
	volume := node.Volume{Used: bytes(stat.Blocks - stat.Bfree), Free: bytes(stat.Bavail)}
	if stat.Files > 0 && stat.Ffree == 0 {
		volume.Free = 0
	}
	return volume
}

func (a *agent) saves() bool {
	return a.inForce.values["save"] != "" || a.inForce.values["appendonly"] == "yes" && a.has(logManifest)
}

func (a *agent) markComplete() error {
	if !a.saves() || !a.logDroppedAt.IsZero() {
		return nil
	}
	return writeFile(a.dataFile(completeFile), nil)
}

func (a *agent) unmarkComplete() error {
	if err := os.RemoveAll(a.dataFile(completeFile)); err != nil {
		return err
	}
	return syncPath(a.DataDir)
}

// writeFile replaces a file whole or not at all, also across a power cut.
func writeFile(path string, data []byte) error {
	next := path + ".new"
	if err := os.WriteFile(next, data, 0o600); err != nil {
		return err
	}
	if err := syncPath(next); err != nil {
		return err
	}
	if err := os.Rename(next, path); err != nil {
		return err
	}
	return syncPath(filepath.Dir(path))
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
