package script

import (
	"bytes"
	"compress/flate"
	"encoding/binary"
	"io"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/lua/syntax"
	"github.com/bitspan/bitspan/slotmap"
)

// state and entry are stored formats: a later release must read every version.
const stateVersion = "1"

// state is what a transaction's record has of a script, beside its command.
type state struct {
	// id names its journal.
	id     string
	seed   int32
	source Source
	// user is the caller. Unless it is restricted, the ACL is not asked.
	user       string
	restricted bool
	// oneSlot says that the policy has Refuse.
	oneSlot bool
	// entries are the first ones of its journal, encoded. There are none before the first write.
	entries [][]byte
}

// Source is that of a script or its library, compressed. Each run that writes stores it twice, and so sends it to the nodes'
// logs and replicas, and a library's scripts have tens of kilobytes.
type Source []byte

// Compress takes a millisecond for some 20 kB.
func Compress(text []byte) Source {
	var out bytes.Buffer
	w, _ := flate.NewWriter(&out, flate.DefaultCompression) // the level is valid, and a buffer takes every write
	_, _ = w.Write(text)
	_ = w.Close()
	return out.Bytes()
}

func (s Source) text() ([]byte, error) {
	return io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(s)), syntax.MaxSource+1))
}

func (s *state) begun() bool { return len(s.entries) > 0 }

func number(flag bool) int {
	if flag {
		return 1
	}
	return 0
}

func integer(word []byte) int {
	n, _ := resp.ParseInt(word)
	return int(n)
}

func (s *state) encode() resp.Args {
	return resp.Command(stateVersion, s.id, int(s.seed), []byte(s.source), s.user, number(s.restricted), number(s.oneSlot), s.entries)
}

func decodeState(words resp.Args) (_ *state, whole bool) {
	if len(words) < 7 || string(words[0]) != stateVersion {
		return nil, false
	}
	return &state{
		id: string(words[1]), seed: int32(integer(words[2])), source: words[3], user: string(words[4]),
		restricted: integer(words[5]) != 0, oneSlot: integer(words[6]) != 0, entries: slices.Clip(words[7:]),
	}, true
}

// entry is what a script has learnt between two writes.
type entry struct {
	// serial orders the entries.
	serial int
	// replies are those to the commands from the number first on, up to the one that writes.
	first   int
	replies [][]byte
	// reads are the replies that the plan of that command has had, each after a hash of its request.
	reads [][]byte
	// slots may have later entries.
	slots []int
}

func (e *entry) encode() []byte {
	var slots []byte
	for _, slot := range e.slots {
		slots = binary.BigEndian.AppendUint16(slots, uint16(slot))
	}
	return resp.AppendCommand(nil, resp.Command(e.serial, e.first, slots, len(e.replies), e.replies, e.reads))
}

func decodeEntry(encoded []byte) (_ entry, whole bool) {
	const head = 4
	words := resp.Value(encoded).Strings()
	if len(words) < head || integer(words[1]) < 0 || uint(integer(words[3])) > uint(len(words)-head) {
		return entry{}, false
	}
	replies := head + integer(words[3])
	e := entry{serial: integer(words[0]), first: integer(words[1]), replies: words[head:replies], reads: words[replies:]}
	for slots := words[2]; len(slots) >= 2; slots = slots[2:] {
		e.slots = append(e.slots, int(binary.BigEndian.Uint16(slots))%slotmap.Slots)
	}
	return e, true
}
