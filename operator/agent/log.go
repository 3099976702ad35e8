package agent

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/operator/step"
)

const (
	// lastWrites is how many a replica shows. They mark a place in its primary's log unless the same run recurs.
	lastWrites = 256
	// fingerprintedBytes of each argument count toward a fingerprint, beside its length.
	fingerprintedBytes = 1024
)

// framing commands differ between a primary's log and its replica's.
var framing = []string{"select", "multi", "exec"}

// readLog reads the whole log, and keeps all its writes or only the last. It says nothing of one that it cannot open.
func (a *agent) readLog(all bool) step.AOF {
	files, err := a.measureLog()
	if err != nil {
		return step.AOF{}
	}
	keep, log := lastWrites*step.FingerprintSize, step.AOF{}
	if all {
		keep = math.MaxInt
	}
	for _, path := range files.paths {
		stat, err := os.Stat(path)
		if err != nil {
			return step.AOF{}
		}
		log.Ended = stat.ModTime()
		if strings.Contains(path, ".base.") {
			// A base file of commands does not say when it was made.
			log.Began = cmp.Or(readSnapshotCopy(path).At, stat.ModTime())
		} else if err := readWrites(path, &log, keep); err != nil {
			return step.AOF{}
		}
	}
	log.Writes = log.Writes[max(0, len(log.Writes)-keep):]
	return log
}

// readWrites adds a file's writes to the log. It drops old ones as it goes, so that about keep bytes remain.
func readWrites(path string, log *step.AOF, keep int) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	for in := bufio.NewReaderSize(file, 64<<10); ; {
		first, err := in.Peek(1)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		isWrite, sum := false, uint32(0)
		if first[0] == '#' { // a timestamp
			_, err = in.ReadSlice('\n')
		} else {
			isWrite, sum, err = readCommand(in)
		}
		if err != nil {
			log.Torn = true
			return nil // the server drops a torn end, and refuses other damage
		}
		if isWrite {
			log.Writes = binary.BigEndian.AppendUint16(log.Writes, uint16(sum))
			log.Count++
		}
		if len(log.Writes)/2 > keep {
			log.Writes = slices.Delete(log.Writes, 0, len(log.Writes)-keep)
		}
	}
}

// readCommand returns the checksum of a command's arguments. That leaves out its name, which a replica may respell.
func readCommand(in *bufio.Reader) (isWrite bool, sum uint32, err error) {
	count, err := readLength(in, "*")
	for i := 0; i < count && err == nil; i++ {
		var size int
		var word []byte
		if size, err = readLength(in, "$"); err != nil {
			break
		}
		if word, err = in.Peek(min(size, fingerprintedBytes)); err != nil {
			break
		}
		if i == 0 {
			isWrite = !slices.ContainsFunc(framing, func(name string) bool { return bytes.EqualFold(word, []byte(name)) })
		} else {
			sum = crc32.Update(sum+uint32(size), crc32.IEEETable, word)
		}
		_, err = in.Discard(size + len("\r\n"))
	}
	return isWrite, sum, err
}

func readLength(in *bufio.Reader, kind string) (int, error) {
	line, err := in.ReadSlice('\n')
	digits, isKind := bytes.CutPrefix(bytes.TrimSpace(line), []byte(kind))
	if err != nil || !isKind {
		return 0, errors.New("no length follows")
	}
	length, err := strconv.ParseUint(string(digits), 10, 40)
	return int(length), err
}
