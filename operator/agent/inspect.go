package agent

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/bitspan/bitspan/operator/step"
)

// findings are what the volume holds before a start.
type findings struct {
	step.Start
	// view is the table, or the spare if that is lost.
	view table
	// record is that of the files as they are.
	record record
	// what says what is wrong with the data, if anything is.
	what string
}

func (a *agent) inspect() (findings, error) {
	f := findings{Start: step.Start{IP: a.IP, Shard: a.Shard}, record: a.readRecord()}
	var err error
	if f.view, err = a.readTable(tableFile); err != nil {
		return f, err
	}
	lost := f.view.id == "" || a.refused == tableFile
	if lost {
		if f.view, err = a.readTable(spareFile); err != nil {
			return f, err
		}
		f.HasSpare = f.view.id != ""
	}
	f.ID, f.Epoch, f.Slots, f.Inherits = cmp.Or(f.view.id, f.record.ID), f.view.Epoch, f.view.Slots, f.view.Peers[f.view.PrimaryID].Slots
	if f.record.ID != f.ID { // another node's files were restored here
		f.record = record{ID: f.ID}
	}
	for _, peer := range f.view.Peers {
		if peer.PrimaryID == f.ID {
			f.Replicas++
		}
	}
	f.Had = f.record.Copy
	a.inspectData(&f)

	f.TableLost = lost && (f.ID != "" || f.Files != step.NoFiles || a.has(tableFile))
	if f.TableLost {
		f.Damage = fmt.Sprintf("%s is missing or damaged, and no running node can tell which node this was. Restore that file, "+
			`or write {"ID":"the ID in the other nodes' CLUSTER NODES"} to %s; then delete the pod`, a.dataFile(tableFile), a.dataFile(recordFile))
	} else if f.what != "" {
		f.Damage = a.describeDamage(f.what, f.Files)
	}
	return f, nil
}

func (a *agent) inspectData(f *findings) {
	logFiles, _ := filepath.Glob(filepath.Join(a.dataFile(logDir), "appendonly.aof.*")) // only a bad pattern is an error
	switch {
	case a.refused != "" && a.refused != tableFile:
		f.Files, f.what = step.Unloadable, "the server cannot load "+a.dataFile(a.refused)
	case a.has(logManifest) || f.record.Log != nil || len(logFiles) > 0 && !a.has(snapshotFile):
		log, err := a.measureLog()
		if err != nil {
			f.Files, f.what = step.Unloadable, "the log is not whole: "+err.Error()
			return
		}
		if was := f.record.Log; was != nil && was.Base == log.Base && log.BaseSize < was.BaseSize {
			f.Files, f.what = step.Unloadable, fmt.Sprintf("%s has lost %d bytes", log.paths[0], was.BaseSize-log.BaseSize)
			return
		}
		var damaged bool
		f.Missing, damaged = f.record.lacks(log)
		f.Files, f.record = step.Log, f.record.at(log)
		f.Copy = f.record.Copy
		if damaged {
			f.Files, f.what = step.Short, fmt.Sprintf("the log has lost %d bytes, and ends with %s", f.Missing, log.paths[len(log.paths)-1])
		}
	case a.has(snapshotFile):
		f.Files, f.Copy = step.Snapshot, readSnapshotCopy(a.dataFile(snapshotFile))
		// A replica's snapshot is no more current than its link was, which only the record tells.
		if (f.record.History != "" || len(f.Slots) == 0) && f.record.At.Before(f.Copy.At) {
			f.Copy.At = f.record.At
		}
		if f.record.History == "" {
			f.record.Copy = f.Copy
		}
	case f.record.Snapshot:
		f.Files, f.what = step.Unloadable, a.dataFile(snapshotFile)+" is missing"
	}
	if f.Files >= step.Snapshot && f.Missing == 0 && a.has(completeFile) {
		f.Files = step.Complete
	}
}

func (a *agent) describeDamage(what string, files step.Files) string {
	return fmt.Sprintf("%s, and no running node has the data. %s; then delete %s and the pod", what, a.cure(files), a.dataFile(recordFile))
}

func (a *agent) cure(files step.Files) string {
	if files == step.Short {
		return "Restore the file, or leave it to go on without those writes"
	}
	if strings.Contains(a.refused, ".incr.") {
		return fmt.Sprintf("Restore the file, or drop all that follows the damage with %s --fix %s",
			strings.Replace(filepath.Base(a.Server), "server", "check-aof", 1), a.dataFile(logManifest))
	}
	return "Restore the files, or delete them to go on without their keys"
}

// What servers print when they refuse their files. A file from a newer version is not damaged: a change of image cures it.
var (
	tableRefused = regexp.MustCompile(`corrupted cluster config file|Unknown flag in .*cluster config file|\bclusterLoadConfig\b`)
	dataRefused  = regexp.MustCompile(`reading the append only file|Error reading the RDB|AOF MANIFEST FILE ERROR|truncated file is not the last|` +
		`error in RDB reading|loading (the )?DB|rdb file reading failure|Wrong RDB checksum|\b(rdbLoadRio\w*|loadSingleAppendOnlyFile)\b`)
	tooNew  = regexp.MustCompile(`RDB format version|(future|foreign) version`)
	logFile = regexp.MustCompile(`appendonly\.aof\.\d+\.\w+\.(aof|rdb)`)
)

// outputTail passes a server's output on, and keeps the end of it.
type outputTail struct{ text []byte }

func (t *outputTail) Write(p []byte) (int, error) {
	const keep = 128 << 10 // a crash report fits
	t.text = append(t.text, p...)
	if len(t.text) > 2*keep {
		t.text = bytes.Clone(t.text[len(t.text)-keep:])
	}
	_, _ = os.Stdout.Write(p) // a log that cannot be written must not end the server
	return len(p), nil
}

// refusedFile returns the file for whose sake a server ended as it started, or nothing if it had another reason.
// The server is the judge of its files, since only it knows all their commands and types.
func (a *agent) refusedFile(output []byte) string {
	switch {
	case tableRefused.Match(output):
		return tableFile
	case tooNew.Match(output) || !dataRefused.Match(output):
		return ""
	case !a.has(logManifest):
		return snapshotFile
	}
	named := logFile.FindAll(output, -1)
	if len(named) == 0 {
		return logDir
	}
	return filepath.Join(logDir, string(named[len(named)-1]))
}
