package agent

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/bitspan/bitspan/operator/step"
)

// extent is how far a log reaches.
type extent struct {
	// Base is the number of its base file, which each rewrite raises. Size counts the bytes of all its files.
	Base, Size int64
	// BaseSize is the base file's share of them.
	BaseSize int64 `json:",omitempty"`
	// paths are its files. The last is the one that grows.
	paths []string
}

// measureLog adds up the files that the manifest lists. The error names a file that is missing or damaged.
func (a *agent) measureLog() (log extent, err error) {
	manifest, err := os.ReadFile(a.dataFile(logManifest))
	if err != nil {
		return log, err
	}
	damaged := fmt.Errorf("%s is damaged", a.dataFile(logManifest))
	for line := range strings.Lines(string(manifest)) {
		var name, kind string
		var number int64
		if strings.HasPrefix(line, "#") {
			continue
		} else if _, err := fmt.Sscanf(line, "file %s seq %d type %s", &name, &number, &kind); err != nil {
			return log, damaged
		} else if kind == "h" { // replaced, and about to be deleted
			continue
		}
		path := filepath.Join(a.dataFile(logDir), name)
		file, err := os.Stat(path)
		if err != nil {
			return log, err
		}
		log.paths = append(log.paths, path)
		log.Size += file.Size()
		if kind == "b" {
			log.Base, log.BaseSize = number, file.Size()
		}
	}
	if log.paths == nil {
		return log, damaged
	}
	return log, nil
}

// readSnapshotCopy reads the named values at the start of a snapshot. They say when it was taken, and most
// say where in the stream of writes.
func readSnapshotCopy(path string) step.Copy {
	const magicLength, namedValue = 9, 0xfa
	file, err := os.Open(path)
	if err != nil {
		return step.Copy{}
	}
	defer func() { _ = file.Close() }()
	in, values := bufio.NewReader(file), map[string]string{}
	for _, err = in.Discard(magicLength); err == nil; {
		if kind, _ := in.ReadByte(); kind != namedValue {
			break
		}
		name, errName := readSnapshotString(in)
		values[name], err = readSnapshotString(in)
		err = errors.Join(errName, err)
	}
	taken, err := strconv.ParseInt(values["ctime"], 10, 64)
	if err != nil {
		return step.Copy{}
	}
	offset, err := strconv.ParseInt(values["repl-offset"], 10, 64)
	if err != nil {
		return step.Copy{At: time.Unix(taken, 0)}
	}
	return step.Copy{History: values["repl-id"], Offset: offset, At: time.Unix(taken, 0)}
}

// readSnapshotString reads the forms that those values take: up to 63 bytes, or an integer of 1, 2 or 4.
func readSnapshotString(in *bufio.Reader) (string, error) {
	first, err := in.ReadByte()
	if err != nil {
		return "", err
	}
	if first < 0x40 {
		text := make([]byte, first)
		_, err := io.ReadFull(in, text)
		return string(text), err
	}
	if first < 0xc0 || first > 0xc2 {
		return "", errors.New("the string is long or compressed")
	}
	var number [4]byte
	_, err = io.ReadFull(in, number[:1<<(first-0xc0)])
	return strconv.FormatUint(uint64(binary.LittleEndian.Uint32(number[:])), 10), err
}
