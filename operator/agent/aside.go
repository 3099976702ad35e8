package agent

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	asideLife = 7 * 24 * time.Hour
	// asideLayout names a folder for its time, in UTC.
	asideLayout = "20060102T150405.000"
)

// setAside moves those of the files that exist out of the server's way, and returns where to.
func (a *agent) setAside(names ...string) (string, error) {
	dir := filepath.Join(a.dataFile(asideDir), time.Now().UTC().Format(asideLayout))
	if err := os.MkdirAll(dir, 0o770); err != nil {
		return "", err
	}
	for _, name := range names {
		if err := os.Rename(a.dataFile(name), filepath.Join(dir, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", err
		}
	}
	return dir, errors.Join(syncPath(dir), syncPath(a.DataDir))
}

// expireAside deletes files that were set aside, once they are old or the node needs their room: for its data, and
// for a rewrite of that. Another node had the data when they were set aside.
func (a *agent) expireAside() error {
	folders, _ := filepath.Glob(filepath.Join(a.dataFile(asideDir), "*")) // only a bad pattern is an error
	for _, dir := range folders {
		at, unnamed := time.Parse(asideLayout, filepath.Base(dir))
		if unnamed != nil {
			continue // a person's
		}
		var size int64
		if err := filepath.Walk(dir, func(_ string, file fs.FileInfo, err error) error {
			if err == nil {
				size += file.Size()
			}
			return err
		}); err != nil {
			return err
		}
		if volume := a.measureVolume(); time.Since(at) > asideLife || volume.Used > 0 && volume.Free < 2*size {
			if err := os.RemoveAll(dir); err != nil {
				return err
			}
			a.Logger.Info("deleted files that were set aside", "folder", dir)
		}
	}
	return nil
}
