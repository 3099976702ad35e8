package control

import (
	"fmt"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/bitspan/bitspan/internal/controlapi"
	"github.com/bitspan/bitspan/proxy/config/watch"
)

// pollInterval is small beside the minute that a kubelet may take to update the file.
const pollInterval = 500 * time.Millisecond

// Open puts the mounted snapshot at path in force. That lets a proxy start with the operator away, and the file's Run lets
// it catch up when the operator cannot reach it.
func (r *Receiver) Open(path string) (*watch.File, error) {
	file := &watch.File{Path: path, Interval: pollInterval, Load: r.load, Reloaded: func(err error) {
		if err != nil {
			r.logger.Error("the snapshot file is bad; the last snapshot stays in force", "error", err)
		}
	}}
	if err := file.Open(); err != nil {
		return nil, fmt.Errorf("--snapshot: %w", err)
	}
	return file, nil
}

func (r *Receiver) load(text []byte) error {
	var snapshot controlapi.Snapshot
	// As over gRPC, fields that only a newer operator knows are passed over.
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(text, &snapshot); err != nil {
		return err
	}
	return r.offer(&snapshot)
}
