package importer

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"
)

const (
	// maxListed is how many keys are named in a report.
	maxListed = 20
	// looks is how often a key must be seen to differ, since it may expire between the reads of the two sides.
	looks = 3
	// expiryTolerance applies to a server without PEXPIRETIME, whose expiries are worked out from its clock.
	expiryTolerance = time.Second
	// dumpFooter is the length of the format's version and the checksum that end a DUMP.
	dumpFooter = 10
)

// A verdict is what a comparison found of one key, worded to follow its name.
type verdict string

const (
	equal       verdict = ""
	missing     verdict = "is missing on the target"
	extra       verdict = "is only on the target"
	otherValue  verdict = "has another value on the target"
	otherExpiry verdict = "has another expiry on the target"
	// undecided is for a type that only DUMP can read, whose bytes can differ for equal values.
	undecided verdict = "is on both sides, but its type cannot be compared"
)

type comparison struct {
	*run
	compared, different, undecided atomic.Int64
}

// Verify compares the keys, expiries and functions of both sides, and fails if they differ. It writes to neither.
func Verify(ctx context.Context, config Config) error {
	return withRun(ctx, config, func(r *run) error {
		c := &comparison{run: r}
		if err := c.compareAll(ctx); err != nil {
			return fmt.Errorf("the comparison is not complete: %w", err)
		}
		if n := c.different.Load(); n > 0 {
			return fmt.Errorf("the sides are not equal: %s, among %s of the source", count(n, "difference", "differences"), keyCount(c.compared.Load()))
		}
		if n := c.undecided.Load(); n > 0 {
			r.out.Printf("no difference found in %s, but the values of %s could not be compared", keyCount(c.compared.Load()), keyCount(n))
			return nil
		}
		r.out.Printf("both sides are equal: %s", keyCount(c.compared.Load()))
		return nil
	})
}

func (c *comparison) compareAll(ctx context.Context) error {
	var source, target layout
	err := c.retryFor(ctx, checkRetryFor, func() (err error) {
		source, target, err = c.survey(ctx)
		return err
	})
	if err != nil {
		return err
	}
	expected := c.countKeys(source)
	c.show(func() string {
		return fmt.Sprintf("comparing: %s of about %s", humanize.Comma(c.compared.Load()), keyCount(expected))
	})
	for _, db := range c.databases {
		err := c.scan(ctx, c.source, source, db.from, "", func(keys []string) error {
			defer c.compared.Add(int64(len(keys)))
			return c.compareKeys(ctx, db, keys)
		})
		if err != nil {
			return err
		}
	}
	c.show(func() string { return "looking for keys that only the target has" })
	if err := c.scanExtras(ctx, func(db database, keys []string) error { return c.compareKeys(ctx, db, keys) }); err != nil {
		return err
	}
	if err := c.compareFunctions(ctx, target); err != nil {
		return err
	}
	return c.checkLayout(ctx, c.source, source)
}

func (c *comparison) report(counter *atomic.Int64, format string, args ...any) {
	if counter.Add(1) <= maxListed {
		c.out.Printf(format, args...)
	}
}

func (c *comparison) compareKeys(ctx context.Context, db database, keys []string) error {
	return c.inBatches(ctx, keys, func(ctx context.Context, keys []string) (err error) {
		var verdicts map[string]verdict
		for i := 0; i < looks && len(keys) > 0; i++ {
			if verdicts, err = c.compareBatch(ctx, db, keys); err != nil {
				return err
			}
			keys = slices.Sorted(maps.Keys(verdicts))
		}
		for _, key := range keys {
			counter := &c.different
			if verdicts[key] == undecided {
				counter = &c.undecided
			}
			c.report(counter, "the key %.200q of database %d %s", key, db.from, verdicts[key])
		}
		return nil
	})
}

// compareBatch gives a verdict for each key that is not equal.
func (c *comparison) compareBatch(ctx context.Context, db database, keys []string) (map[string]verdict, error) {
	sizes, err := c.source.sizes(ctx, db.from, keys)
	if err != nil {
		return nil, err
	}
	targetSizes, err := c.target.sizes(ctx, db.to, keys)
	if err != nil {
		return nil, err
	}
	var total int64
	for i := range sizes {
		sizes[i] = max(sizes[i], targetSizes[i])
		total += sizes[i]
	}
	verdicts := map[string]verdict{}
	runs, large := bySize(keys, sizes)
	for _, keys := range runs {
		if err := c.compareRun(ctx, db, keys, true, verdicts); err != nil {
			return nil, err
		}
	}
	if len(large) > 0 {
		if err := c.compareRun(ctx, db, large, false, verdicts); err != nil {
			return nil, err
		}
	}
	return verdicts, wait(ctx, c.limits.bytes, int(total))
}

func (c *comparison) compareRun(ctx context.Context, db database, keys []string, withDumps bool, verdicts map[string]verdict) error {
	ours, err := c.source.read(ctx, db.from, keys, withDumps)
	if err != nil {
		return err
	}
	theirs, err := c.target.read(ctx, db.to, keys, withDumps)
	if err != nil {
		return err
	}
	var tolerance int64
	if !c.source.hasExpireTime || !c.target.hasExpireTime {
		tolerance = expiryTolerance.Milliseconds()
	}
	for i, key := range keys {
		found, decided := compareEntries(ours[i], theirs[i], tolerance)
		if !decided {
			if found, err = (&values{c.run, db, key}).compare(ctx); err != nil {
				return keyError(key, err)
			}
		}
		if found != equal {
			verdicts[key] = found
		}
	}
	return nil
}

// compareEntries cannot decide on DUMPs that differ, since order and encoding vary between servers.
func compareEntries(source, target entry, tolerance int64) (found verdict, decided bool) {
	switch {
	case source.expiry == noKey && target.expiry == noKey:
		return equal, true
	case target.expiry == noKey:
		return missing, true
	case source.expiry == noKey:
		return extra, true
	case (source.expiry == noExpiry) != (target.expiry == noExpiry) || max(source.expiry-target.expiry, target.expiry-source.expiry) > tolerance:
		return otherExpiry, true
	}
	n := len(source.dump) - dumpFooter
	return equal, n > 0 && len(source.dump) == len(target.dump) && source.dump[:n] == target.dump[:n]
}

func (c *comparison) compareFunctions(ctx context.Context, target layout) error {
	lacking := map[string]bool{}
	err := c.retry(ctx, func() error {
		wanted, err := c.sourceLibraries(ctx)
		if err != nil {
			return err
		}
		for _, addr := range target.primaries {
			libraries, err := c.target.libraries(ctx, addr)
			if err != nil {
				return err
			}
			for name, code := range wanted {
				if libraries[name] != code {
					lacking[name] = true
				}
			}
		}
		return nil
	})
	for _, name := range slices.Sorted(maps.Keys(lacking)) {
		c.report(&c.different, "the function library %q is missing on the target, or has other code", name)
	}
	return err
}
