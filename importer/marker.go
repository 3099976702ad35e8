package importer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"
)

// markerKey is on the target from an import's start to its end. It tells a second run that the keys there are the
// first one's, and the first one that it has been replaced. Its value is a run's random name, a space and the source.
const markerKey = "bitspan:import"

func (r *run) sourceName() string {
	if r.From.DB == AllDatabases {
		return r.From.Addr
	}
	return fmt.Sprintf("%s/%d", r.From.Addr, r.From.DB)
}

func (r *run) readMarker(ctx context.Context) (string, error) {
	value, err := r.target.keys(r.firstDatabase().to).Get(ctx, markerKey).Result()
	if errors.Is(err, redis.Nil) {
		return "", nil
	}
	return value, r.target.wrap(err)
}

// checkEmpty accepts keys on the target only from an unfinished import of the same source, or with Replace.
func (r *run) checkEmpty(ctx context.Context, target layout) error {
	var keys int64
	for _, db := range r.databases {
		keys += target.keys[db.to]
	}
	r.mayHaveExtras = keys > 0
	if keys == 0 || r.Replace {
		return nil
	}
	marker, err := r.readMarker(ctx)
	if err != nil {
		return err
	}
	const cure = "Give an empty target, or add --replace to overwrite them and delete those that the source lacks"
	switch _, from, _ := strings.Cut(marker, " "); from {
	case "":
		return fmt.Errorf("the target has %s. %s", keyCount(keys), cure)
	case r.sourceName():
		r.out.Print("the target holds an unfinished import of this source, which this one completes")
		return nil
	default:
		return fmt.Errorf("the target has %s, from an unfinished import of %q. %s", keyCount(keys), from, cure)
	}
}

func (r *run) setMarker(ctx context.Context) error {
	r.marker = rand.Text() + " " + r.sourceName()
	return r.target.wrap(r.target.keys(r.firstDatabase().to).Set(ctx, markerKey, r.marker, 0).Err())
}

func (r *run) checkMarker(ctx context.Context) error {
	switch marker, err := r.readMarker(ctx); {
	case err != nil || marker == r.marker:
		return err
	case marker == "":
		return fmt.Errorf("the target has lost the key %q: it was flushed, or evicts keys, or another import has ended there. The next run needs --replace", markerKey)
	}
	return errors.New("another import has started on the target")
}

func (r *run) removeMarker(ctx context.Context) error {
	return r.target.wrap(r.target.keys(r.firstDatabase().to).Unlink(ctx, markerKey).Err())
}

// checkTarget fails if the target shows that it has lost keys that were copied.
func (r *run) checkTarget(ctx context.Context) error {
	target, err := r.observe(ctx, r.target)
	if err != nil {
		return err
	}
	if evicted := target.evicted - r.evictedBefore; evicted > 0 {
		return fmt.Errorf("the target has evicted %s. Give it more memory", keyCount(evicted))
	}
	return r.retry(ctx, func() error { return r.checkMarker(ctx) })
}
