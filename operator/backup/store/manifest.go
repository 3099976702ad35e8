package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/bitspan/bitspan/internal/agentapi"
	"github.com/bitspan/bitspan/operator/step"
)

const (
	manifestName = "manifest.json"
	// format is that of the manifests that this release writes.
	format           = 1
	maxManifestBytes = 4 << 20
	// A folder without a manifest is searched for backups, up to maxSearched objects, and the last few are named.
	maxSearched, maxSuggested = 20000, 5
)

var fileName = regexp.MustCompile(`^shard-[0-9]+-[0-9a-z]+\.rdb$`)

// FileName names a shard's file. Each attempt has its own tag, of lower-case letters and digits, so that an
// upload that outlives its attempt replaces nothing.
func FileName(shard int, tag string) string { return fmt.Sprintf("shard-%d-%s.rdb", shard, tag) }

// WriteManifest makes the backup whole, if each of its files is there.
func (f *Folder) WriteManifest(ctx context.Context, manifest *agentapi.Manifest) error {
	manifest.Format = format
	if err := f.check(ctx, manifest); err != nil {
		return err
	}
	text, err := protojson.MarshalOptions{Multiline: true}.Marshal(manifest)
	if err != nil {
		return err
	}
	_, err = f.client.PutObject(ctx, f.bucket, f.prefix+manifestName, bytes.NewReader(text), int64(len(text)),
		minio.PutObjectOptions{ContentType: "application/json", SendContentMd5: true, DisableContentSha256: true})
	return f.explain(manifestName, err)
}

// ReadManifest returns the manifest of a backup that has each of its files, in the right size.
func (f *Folder) ReadManifest(ctx context.Context) (*agentapi.Manifest, error) {
	object, err := f.client.GetObject(ctx, f.bucket, f.prefix+manifestName, minio.GetObjectOptions{})
	if err != nil {
		return nil, f.explain(manifestName, err)
	}
	defer func() { _ = object.Close() }()
	text, err := io.ReadAll(io.LimitReader(object, maxManifestBytes))
	err = f.explain(manifestName, err)
	if errors.Is(err, ErrDamaged) {
		return nil, fmt.Errorf("%w at %s, which has no %s%s", ErrNoBackup, f.url(""), manifestName, f.suggest(ctx))
	} else if err != nil {
		return nil, err
	}
	manifest := &agentapi.Manifest{}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), manifest); err != nil {
		return nil, fmt.Errorf("%w: %s: %v", ErrDamaged, f.url(manifestName), err)
	}
	return manifest, f.check(ctx, manifest)
}

// suggest ends a message with the backups below the folder, for one who has only the bucket left.
func (f *Folder) suggest(ctx context.Context) string {
	var found []minio.ObjectInfo
	searched := 0
	for object := range f.client.ListObjectsIter(ctx, f.bucket, minio.ListObjectsOptions{Prefix: f.prefix, Recursive: true}) {
		if strings.HasSuffix(object.Key, "/"+manifestName) {
			found = append(found, object)
		}
		searched++
		if searched == maxSearched {
			return "; give a longer path, to be told of the backups below it"
		}
	}
	if len(found) == 0 {
		return ""
	}
	slices.SortStableFunc(found, func(a, b minio.ObjectInfo) int { return b.LastModified.Compare(a.LastModified) })
	var urls []string
	for _, object := range found[:min(len(found), maxSuggested)] {
		urls = append(urls, "s3://"+f.bucket+"/"+strings.TrimSuffix(object.Key, "/"+manifestName))
	}
	return "; the newest below it are " + strings.Join(urls, ", ")
}

func (f *Folder) check(ctx context.Context, manifest *agentapi.Manifest) error {
	if err := validate(manifest); err != nil {
		return fmt.Errorf("%w: %s %w", ErrDamaged, f.url(manifestName), err)
	}
	sizes := map[string]int64{}
	for object := range f.client.ListObjectsIter(ctx, f.bucket, minio.ListObjectsOptions{Prefix: f.prefix}) {
		if object.Err != nil {
			return f.explain("", object.Err)
		}
		sizes[object.Key] = object.Size
	}
	if err := ctx.Err(); err != nil {
		return err // the list ends early, with no error of its own
	}
	for _, file := range manifest.GetFiles() {
		if size, found := sizes[f.prefix+file.GetName()]; !found {
			return fmt.Errorf("%w: %s is missing", ErrDamaged, f.url(file.GetName()))
		} else if size != file.GetSize() {
			return fmt.Errorf("%w: %s has %d bytes, and the manifest says %d", ErrDamaged, f.url(file.GetName()), size, file.GetSize())
		}
	}
	return nil
}

func validate(manifest *agentapi.Manifest) error {
	if manifest.GetFormat() != format {
		return fmt.Errorf("has format %d, and this agent reads format %d; if a later release wrote it, raise spec.agentImage", manifest.GetFormat(), format)
	}
	var covered step.Slots
	for _, file := range manifest.GetFiles() {
		slots, err := step.ParseSlots(file.GetSlots())
		switch {
		case !fileName.MatchString(file.GetName()):
			return fmt.Errorf("names %q, which is no shard's file", file.GetName())
		case err != nil || len(slots) == 0 || slots.Overlaps(covered):
			return fmt.Errorf("gives %s the slots %q, which are none, or another file's", file.GetName(), file.GetSlots())
		}
		covered = covered.Plus(slots)
	}
	if missing := step.AllSlots().Minus(covered); len(missing) > 0 {
		return fmt.Errorf("has no file for slots %s", missing)
	}
	return nil
}
