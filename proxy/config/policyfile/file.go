// Package policyfile reads the file of --policy and follows its changes. It
// never puts a bad policy in force.
package policyfile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

const (
	// Reading by name sees a rename and a swapped symlink, which a watch on the
	// file would miss, and works on every file system.
	pollInterval = 100 * time.Millisecond
	// maxSize is also the most that a ConfigMap holds.
	maxSize = 1 << 20
)

// File is a policy file that has been loaded once.
type File struct {
	path   string
	apply  func(replicas.Snapshot)
	logger *slog.Logger
	// handled is the last content that was applied or reported as bad.
	handled content
}

// content is what one reading of the file gave.
type content struct {
	text []byte
	err  error
}

func (c content) equal(other content) bool {
	return bytes.Equal(c.text, other.text) && fmt.Sprint(c.err) == fmt.Sprint(other.err)
}

// Open loads the file and passes its policy to apply.
func Open(path string, apply func(replicas.Snapshot), logger *slog.Logger) (*File, error) {
	f := &File{path: path, apply: apply, logger: logger}
	if err := f.load(f.read()); err != nil {
		return nil, err
	}
	return f, nil
}

// Run applies each change until ctx ends. A bad file leaves the last good
// policy in force.
func (f *File) Run(ctx context.Context) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	for previous := f.handled; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		// Half of a file that is being written may be a valid policy too, so a
		// change counts once two readings agree.
		current := f.read()
		if current.equal(previous) && !current.equal(f.handled) {
			f.reload(current)
		}
		previous = current
	}
}

func (f *File) reload(c content) {
	if err := f.load(c); err != nil {
		f.logger.Error("the policy file is bad; the last good policy stays in force", "error", err)
		metrics.PolicyFileBad.Set(1)
		metrics.PolicyReloads.WithLabelValues("error").Inc()
		return
	}
	metrics.PolicyFileBad.Set(0)
	metrics.PolicyReloads.WithLabelValues("ok").Inc()
}

func (f *File) load(c content) error {
	f.handled = c
	if c.err != nil {
		return fmt.Errorf("policy file: %w", c.err)
	}
	snapshot, err := Parse(c.text)
	if err != nil {
		return fmt.Errorf("policy file %s: %w", f.path, err)
	}
	f.apply(snapshot)
	return nil
}

func (f *File) read() content {
	file, err := os.Open(f.path)
	if err != nil {
		return content{err: err}
	}
	text, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if len(text) > maxSize {
		err = fmt.Errorf("%s is over the limit of 1 MiB", f.path)
	}
	return content{text: text, err: errors.Join(err, file.Close())}
}
