package bitmap

import (
	"bytes"
	"slices"
	"strconv"
	"testing"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/cache"
	"github.com/bitspan/bitspan/proxy/engine/bitmap/query"
)

func TestAPatchTurnsItsVersionIntoTheResultOrIsGivenUp(t *testing.T) {
	const length = 3 * bitmap.Stripe
	old, version := make([]byte, length), new(cache.Version)
	with := func(length int, places ...int) []byte {
		value := make([]byte, length)
		for _, at := range places {
			value[at] = 1
		}
		return value
	}
	for name, test := range map[string]struct {
		result   []byte
		version  *cache.Version
		commands int
	}{
		"no change is still a write": {with(length), version, 1},
		"changes in two stripes":     {with(length, 0, length-1), version, 2},
		"longer by zeros":            {with(length + 10), version, 1},
		"everything differs":         {bytes.Repeat([]byte{1}, length), version, 0},
		"the key has changed since":  {with(length, 0), new(cache.Version), 0},
		"the key was not observed":   {with(length, 0), nil, 0},
	} {
		p := newPatch(&cache.Value{Planes: [][]byte{old}, Members: []*cache.Version{version}}, test.result)
		if err := eachStripe(len(test.result), 0, p.compare); err != nil {
			t.Fatal(err)
		}
		commands, stored := p.commands([]byte("d"), test.version), slices.Clone(old)
		for _, setrange := range commands {
			at, _ := strconv.Atoi(string(setrange[2]))
			stored = append(stored, make([]byte, max(at+len(setrange[3])-len(stored), 0))...)
			copy(stored[at:], setrange[3])
		}
		if len(commands) != test.commands || commands != nil && !bytes.Equal(stored, test.result) {
			t.Errorf("%s: %d commands, which give the result: %v", name, len(commands), bytes.Equal(stored, test.result))
		}
	}
}

func TestNoPatchIsSentWhereItWouldDifferFromASet(t *testing.T) {
	for _, test := range []struct {
		events, longest string
		want            bool
	}{{"", "100", true}, {"Kx", "100", true}, {"K$", "100", false}, {"AKE", "100", false}, {"Eo", "100", false}, {"", "99", false}, {"", "", false}} {
		settings := resp.RESP3.Encode(resp.Pairs{"notify-keyspace-events", test.events, "proto-max-bulk-len", test.longest})
		if suitPatches(settings, 100) != test.want {
			t.Errorf("%+v", test)
		}
	}
}

func TestAStoreWhoseUploadHasGoneIsNotReportedAsDone(t *testing.T) {
	const wrongType = "-WRONGTYPE no list\r\n"
	w := write{Stores: query.Stores{Answer: 1}, length: 9, guards: []int{0}}
	for _, test := range []struct{ lpush, bitop, want string }{
		{wrongType, ":9\r\n", ":9\r\n"},
		{wrongType, "-OOM full\r\n", "-OOM full\r\n"},
		{":1\r\n", wrongType, "-" + string(errUploadLost) + "\r\n"},
	} {
		if got := w.appendReply(nil, []resp.Value{resp.Value(test.lpush), resp.Value(test.bitop)}); string(got) != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}
