package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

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
)

// table is the node's saved view of the cluster. It is empty before the first start.
type table struct {
	text, id string
	*step.Node
}

func (a *agent) readTable() (table, error) {
	text, err := os.ReadFile(a.dataFile(tableFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return table{}, err
	}
	t := table{text: string(text)}
	t.id, t.Node, err = node.ParseTable(t.text)
	return t, err
}

func (a *agent) has(name string) bool {
	_, err := os.Stat(a.dataFile(name))
	return err == nil
}

func (a *agent) files() step.Files {
	files := step.NoFiles
	if a.has(logManifest) {
		files = step.Log
	} else if a.has(snapshotFile) {
		files = step.Snapshot
	}
	if files != step.NoFiles && a.has(completeFile) {
		return step.Complete
	}
	return files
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
