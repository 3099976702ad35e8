// Package watch follows a small file as it changes. It reads the file by name, which sees a rename and a swapped symlink
// that a notification would miss, and works on every file system.
package watch

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/bitspan/bitspan/internal/pause"
)

// maxSize is also the most that a ConfigMap holds.
const maxSize = 1 << 20

// File is a file to follow. It needs Open, and then Run.
type File struct {
	Path     string
	Interval time.Duration
	// Load puts a text in force. If it fails, it must change nothing.
	Load func(text []byte) error
	// Reloaded is told the outcome of each change, once.
	Reloaded func(error)

	// handled is the last content that was loaded or reported as bad.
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

// Open loads the file for the first time.
func (f *File) Open() error { return f.load(f.read()) }

// Run loads each change until ctx ends.
func (f *File) Run(ctx context.Context) {
	for previous := f.handled; pause.For(ctx, f.Interval); {
		// Half of a file that is being written may be valid too, so a change counts once two readings agree.
		current := f.read()
		if current.equal(previous) && !current.equal(f.handled) {
			f.Reloaded(f.load(current))
		}
		previous = current
	}
}

func (f *File) load(c content) error {
	f.handled = c
	if c.err != nil {
		return c.err
	}
	if err := f.Load(c.text); err != nil {
		return fmt.Errorf("%s: %w", f.Path, err)
	}
	return nil
}

func (f *File) read() content {
	file, err := os.Open(f.Path)
	if err != nil {
		return content{err: err}
	}
	text, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if len(text) > maxSize {
		err = fmt.Errorf("%s is over the limit of 1 MiB", f.Path)
	}
	return content{text: text, err: errors.Join(err, file.Close())}
}
