package agent

import (
	"context"
	"encoding/json"
	"os"
	"time"

	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/step"
)

// flushTime is how long a system takes to put what was written on the disk, also with appendfsync no.
const flushTime = 40 * time.Second

// record ties a length of the log to a place in the stream of writes, which the log itself does not name. The next
// start measures the log against it, and so learns which writes the log really has. It is a stored format.
type record struct {
	ID string
	step.Copy
	// Log is set if the node keeps one, and Snapshot if it keeps only that.
	Log      *logRecord `json:",omitempty"`
	Snapshot bool       `json:",omitempty"`
}

type logRecord struct {
	extent
	// Began is the size at which the History began, and Flushed one that no power cut takes the log below.
	Began, Flushed int64
}

// readRecord returns an empty record if the file is missing or damaged.
func (a *agent) readRecord() (r record) {
	if text, err := os.ReadFile(a.dataFile(recordFile)); err != nil || json.Unmarshal(text, &r) != nil {
		return record{}
	}
	return r
}

func (a *agent) writeRecord(r record) error {
	a.update(func(report *node.Report) { report.Copy = r.Copy })
	text, _ := json.Marshal(r)
	if err := writeFile(a.dataFile(recordFile), text); err != nil {
		return err
	}
	a.record = r
	return nil
}

// at returns the record of the log as it is now. The log and the stream grow by the same bytes.
func (r record) at(log extent) record {
	was := r.Log
	r.Log, r.Snapshot = &logRecord{extent: log}, false
	switch {
	case was == nil:
		r.Copy = step.Copy{}
	case log.Base < was.Base: // an older log was put back
		r.Offset, r.At = -1, time.Time{}
	case log.Base == was.Base:
		r.Offset += log.Size - was.Size
		r.Log.Began, r.Log.Flushed = min(was.Began, log.Size), min(was.Flushed, log.Size)
		if log.Size < was.Began {
			r.At = time.Time{}
		}
	}
	return r
}

// lacks returns how many of the recorded bytes the log has lost, and whether that is more than a power cut explains.
func (r record) lacks(log extent) (bytes int64, damaged bool) {
	switch {
	case r.Log == nil || log.Base > r.Log.Base:
		return 0, false
	case log.Base < r.Log.Base:
		return r.Log.Size, true
	}
	return max(0, r.Log.Size-log.Size), log.Size < r.Log.Flushed
}

// recorder keeps the record of a running server.
type recorder struct {
	// aging is a size that becomes the flushed one, flushTime after agingSince.
	aging      extent
	agingSince time.Time
	// suspect is set if the log was damaged at the last look. A rewrite that ends just then looks the same, once.
	suspect bool
}

func (rec *recorder) run(ctx context.Context, a *agent) error {
	table, err := a.local.ClusterNodes(ctx).Result()
	if err != nil {
		return err
	}
	before, errBefore := a.measureLog()
	infoText, err := a.local.Info(ctx).Result()
	if err != nil {
		return err
	}
	after, errAfter := a.measureLog()
	info := node.ParseInfo(infoText)
	primary := info["role"] == "master"
	if primary { // INFO says so too of a replica that has no address for its primary
		_, view, err := node.ParseTable(table)
		if err != nil {
			return err
		}
		primary = view.PrimaryID == ""
	}
	now := step.Copy{History: info["master_replid"], Offset: info.Number("master_repl_offset"), At: time.Now()}
	current := primary || info["master_link_status"] == "up"
	if current {
		a.update(func(r *node.Report) { r.Log = step.AOF{} })
	}

	next := a.record
	switch {
	case a.inForce.values["appendonly"] != "yes":
		next.Log, next.Snapshot = nil, a.saves() && a.has(snapshotFile)
		if !a.saves() {
			next.Copy = step.Copy{}
		} else if current {
			next.Copy = now
		}
	case info.Number("aof_enabled") == 0 || info.Number("aof_rewrite_in_progress")+info.Number("aof_rewrite_scheduled") > 0:
		return nil // the files may be those from before a full sync
	case errBefore != nil || errAfter != nil || before.Base != after.Base || rec.hasShrunk(a.record, after):
		return rec.rewriteLog(ctx, a)
	default:
		// The log grows between the looks. Where in doubt, a primary is to seem ahead of its replica.
		if primary {
			after = before
		}
		now.Offset -= info.Number("aof_buffer_length")
		next = rec.advance(next, after, now, current)
	}
	rec.suspect = false
	next.ID = a.id()
	if sameButForTime(next, a.record) {
		return nil
	}
	return a.writeRecord(next)
}

// hasShrunk passes over the first look, since a server drops the half command at the end of a log as it loads it.
func (rec *recorder) hasShrunk(r record, log extent) bool {
	missing, _ := r.lacks(log)
	return missing > 0 && !rec.agingSince.IsZero()
}

func (rec *recorder) advance(r record, log extent, now step.Copy, current bool) record {
	r = r.at(log)
	if current {
		if now.History != r.History {
			r.Log.Began = log.Size
		}
		r.Copy = now
	}
	if time.Since(rec.agingSince) > flushTime {
		if rec.aging.Base == log.Base {
			r.Log.Flushed = max(r.Log.Flushed, rec.aging.Size)
		}
		rec.aging, rec.agingSince = log, now.At
	}
	return r
}

// rewriteLog replaces a log that was cut or deleted under the server, which would not notice.
func (rec *recorder) rewriteLog(ctx context.Context, a *agent) error {
	rec.suspect = !rec.suspect
	if rec.suspect {
		return nil
	}
	if err := a.local.BgRewriteAOF(ctx).Err(); err != nil {
		return err
	}
	a.notify(noticeRewritten, "%s was damaged while the server ran, and is being written again", logDir)
	return nil
}

func sameButForTime(a, b record) bool {
	a.At, b.At = time.Time{}, time.Time{}
	textA, _ := json.Marshal(a)
	textB, _ := json.Marshal(b)
	return string(textA) == string(textB)
}

// sealRecord notes that all of the log is on the disk, after an orderly stop. A log that has shrunk stays damaged.
func (a *agent) sealRecord() error {
	r := a.record
	if log, damage := a.measureLog(); damage == nil && r.Log != nil {
		if missing, _ := r.lacks(log); missing == 0 {
			r = r.at(log)
		}
		r.Log.Flushed = r.Log.Size
	}
	r.Snapshot = r.Log == nil && a.saves() && a.has(snapshotFile)
	return a.writeRecord(r)
}
