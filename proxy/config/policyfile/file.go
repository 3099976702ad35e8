// Package policyfile reads the file of --policy and follows its changes. It
// never puts a bad policy in force.
package policyfile

import (
	"fmt"
	"log/slog"
	"time"

	"github.com/bitspan/bitspan/proxy/config/watch"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

const pollInterval = 100 * time.Millisecond

// Open loads the file and passes its policy to apply, as the file's Run does with each later one that is good.
func Open(path string, apply func(replicas.Snapshot), logger *slog.Logger) (*watch.File, error) {
	file := &watch.File{Path: path, Interval: pollInterval}
	file.Load = func(text []byte) error {
		snapshot, err := Parse(text)
		if err == nil {
			apply(snapshot)
		}
		return err
	}
	file.Reloaded = func(err error) {
		result, bad := "ok", 0.0
		if err != nil {
			logger.Error("the policy file is bad; the last good policy stays in force", "error", err)
			result, bad = "error", 1
		}
		metrics.PolicyFileBad.Set(bad)
		metrics.PolicyReloads.WithLabelValues(result).Inc()
	}
	if err := file.Open(); err != nil {
		return nil, fmt.Errorf("policy file: %w", err)
	}
	return file, nil
}
