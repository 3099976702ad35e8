package control

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/bitspan/bitspan/internal/controlapi"
)

// pollInterval is small beside the minute that a kubelet may take to update the file.
const pollInterval = time.Second

// File is the mounted snapshot. It lets a proxy start with the operator away,
// and catch up when the operator cannot reach it.
type File struct {
	receiver *Receiver
	path     string
	offered  []byte
}

// Open puts the snapshot at path in force.
func (r *Receiver) Open(path string) (*File, error) {
	f := &File{receiver: r, path: path}
	if err := f.read(); err != nil {
		return nil, fmt.Errorf("--snapshot %s: %w", path, err)
	}
	return f, nil
}

// Run follows the file until ctx ends. A bad one is logged, and changes nothing.
func (f *File) Run(ctx context.Context) {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	var logged string
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if err := f.read(); err == nil {
			logged = ""
		} else if err.Error() != logged {
			logged = err.Error()
			f.receiver.logger.Error("the snapshot file is bad; the last snapshot stays in force", "path", f.path, "error", err)
		}
	}
}

func (f *File) read() error {
	text, err := os.ReadFile(f.path)
	if err != nil || (f.offered != nil && bytes.Equal(text, f.offered)) {
		return err
	}
	var snapshot controlapi.Snapshot
	// As over gRPC, fields that only a newer operator knows are passed over.
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(text, &snapshot); err != nil {
		return err
	}
	if err := f.receiver.offer(&snapshot); err != nil {
		return err
	}
	f.offered = text
	return nil
}
