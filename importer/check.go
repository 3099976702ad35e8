package importer

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// maxClockGap bounds how much earlier or later keys expire on the target.
	maxClockGap = 5 * time.Second
	// defaultValueLimit is Redis's default proto-max-bulk-len.
	defaultValueLimit = 512 << 20
)

var errSampled = errors.New("enough keys were sampled")

// check finds what would make the import fail or do harm. It changes nothing on either side.
func (r *run) check(ctx context.Context) error {
	source, target, err := r.survey(ctx)
	if err != nil {
		return err
	}
	if err := r.checkEmpty(ctx, target); err != nil {
		return err
	}
	if err := r.checkClocks(ctx); err != nil {
		return err
	}
	if _, err := r.sourceLibraries(ctx); err != nil {
		return err
	}
	if r.Finish != nil {
		link, err := openTrackingLink(ctx, r.source, source.primaries[0])
		if err != nil {
			return err
		}
		link.close()
	}
	r.evictedBefore, r.valueLimit = target.evicted, r.target.readValueLimit(ctx)
	return r.checkDumps(ctx, source)
}

// survey reads both layouts, and settles which databases the run covers.
func (r *run) survey(ctx context.Context) (source, target layout, err error) {
	if source, err = r.source.observe(ctx); err != nil {
		return source, target, err
	}
	if target, err = r.target.observe(ctx); err != nil {
		return source, target, err
	}
	if r.sameData(ctx, source, target) {
		return source, target, errors.New("--from and --to lead to the same server, or one is a replica or a proxy of the other")
	}
	if err := r.addDatabases(ctx, source); err != nil {
		return source, target, err
	}
	return source, target, r.addDatabases(ctx, target)
}

// sameData reports whether writing to the target would change the source. A proxy hides its nodes' IDs, so it also
// subscribes on one side and looks for that subscriber on the other, where both users may.
func (r *run) sameData(ctx context.Context, source, target layout) bool {
	if slices.ContainsFunc(source.histories, func(id string) bool { return slices.Contains(target.histories, id) }) {
		return true
	}
	channel := markerKey + ":" + rand.Text()
	for _, addr := range target.primaries {
		subscriber := r.target.node(addr, 0).Subscribe(ctx, channel)
		defer subscriber.Close()
		if _, err := subscriber.Receive(ctx); err != nil {
			return false
		}
	}
	return slices.ContainsFunc(source.primaries, func(addr string) bool {
		return r.source.node(addr, 0).PubSubNumSub(ctx, channel).Val()[channel] > 0
	})
}

func (r *run) checkClocks(ctx context.Context) error {
	began := time.Now()
	var clocks [2]time.Time
	for i, s := range []*server{r.source, r.target} {
		var err error
		if clocks[i], err = s.node(s.Addr, 0).Time(ctx).Result(); err != nil {
			return s.wrap(err)
		}
	}
	if gap := clocks[1].Sub(clocks[0]).Abs(); gap > maxClockGap+time.Since(began) {
		return fmt.Errorf("the clocks of the source and the target are %s apart, so keys would expire at the wrong time. Set them right", gap.Round(time.Second))
	}
	return nil
}

// readValueLimit assumes the default where CONFIG is refused, as managed services do.
func (s *server) readValueLimit(ctx context.Context) int64 {
	var limits []int64
	for _, name := range []string{"proto-max-bulk-len", "client-query-buffer-limit"} {
		if limit, err := strconv.ParseInt(s.node(s.Addr, 0).ConfigGet(ctx, name).Val()[name], 10, 64); err == nil {
			limits = append(limits, limit)
		}
	}
	if len(limits) == 0 {
		return defaultValueLimit
	}
	return slices.Min(limits)
}

// checkDumps has the target read one key of each type. Any key shows whether it knows the source's format, so it
// looks through all keys only if some can be of a module that the target lacks.
func (r *run) checkDumps(ctx context.Context, source layout) error {
	sampleOnly := r.targetHasModules(ctx)
	tried := map[string]bool{"none": true}
	for _, db := range r.databases {
		err := r.scan(ctx, r.source, source, db.from, "", func(keys []string) error {
			if sampleOnly {
				keys = keys[:min(len(keys), r.limits.batch)]
			} else if err := wait(ctx, r.limits.keys, len(keys)); err != nil {
				return err
			}
			if err := r.tryNewTypes(ctx, db, keys, tried); err != nil || !sampleOnly || len(tried) == 1 {
				return err
			}
			return errSampled
		})
		if err != nil && !errors.Is(err, errSampled) {
			return err
		}
	}
	return nil
}

func (r *run) tryNewTypes(ctx context.Context, db database, keys []string, tried map[string]bool) error {
	pipeline := r.source.keys(db.from).Pipeline()
	types := make([]*redis.StatusCmd, len(keys))
	for i, key := range keys {
		types[i] = pipeline.Type(ctx, key)
	}
	// The import needs MEMORY USAGE too, so a user that may not run it is refused now, and not half way.
	pipeline.MemoryUsage(ctx, keys[0])
	if err := r.source.send(ctx, pipeline); err != nil {
		return err
	}
	for i, key := range keys {
		if tried[types[i].Val()] {
			continue
		}
		// With an expiry that is long past, RESTORE reads the value and stores nothing.
		size, err := r.stream(ctx, db, key, markerKey+":"+rand.Text(), 1)
		if err != nil {
			return err
		}
		if size >= 0 {
			tried[types[i].Val()] = true
		}
	}
	return nil
}

// targetHasModules reports whether the target is known to have each of the source's modules, in its version.
func (r *run) targetHasModules(ctx context.Context) bool {
	needed, err := r.source.modules(ctx)
	present, _ := r.target.modules(ctx) // a refusal counts as having none
	return err == nil && !slices.ContainsFunc(needed, func(module string) bool { return !slices.Contains(present, module) })
}

func (s *server) modules(ctx context.Context) (modules []string, err error) {
	list, err := s.node(s.Addr, 0).Do(ctx, "MODULE", "LIST").Slice()
	for _, module := range list {
		modules = append(modules, field(module, "name")+" "+field(module, "ver"))
	}
	return modules, err
}
