package gather

import (
	"cmp"
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/txn"
)

type lcsOptions struct {
	indexes, length, matchLengths bool
	shortest                      int64
}

// match is a run of the longest common subsequence that is unbroken in both strings.
type match struct{ first, second, length int }

func planLcs(call *client.Call) txn.Plan {
	keys := call.Args[1:3]
	return reading(keys, func(a *txn.Attempt) (reply []byte, err error) {
		values, err := readEach(a, "GET", keys)
		failure := resp.FirstError(values)
		if failure.Code() == "WRONGTYPE" {
			return nil, resp.Error("ERR The specified keys must contain string values")
		}
		options, refusal := parseLcs(call.Args[3:])
		if err = cmp.Or(err, failure.Err(), refusal); err != nil {
			return nil, err
		}
		first, second := values[0].Bytes(), values[1].Bytes()
		cells := (len(first) + 1) * (len(second) + 1)
		if int64(cells) > a.Limits().Bulk/4 { // Redis takes four bytes for each
			return nil, resp.Error("ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len")
		}
		const matchSize = 128 // in its list and in the reply
		if err := a.Memory.Grow(cells/8 + 4*len(second) + matchSize*min(len(first), len(second))); err != nil {
			return nil, err
		}
		err = compute(a, 3*cells, func() error {
			reply = options.reply(a.Caller.Proto, first, matches(first, second))
			return nil
		})
		return reply, err
	})
}

func parseLcs(args [][]byte) (o lcsOptions, err error) {
	for ; len(args) > 0; args = args[1:] {
		switch {
		case resp.Is(args[0], "idx"):
			o.indexes = true
		case resp.Is(args[0], "len"):
			o.length = true
		case resp.Is(args[0], "withmatchlen"):
			o.matchLengths = true
		case resp.Is(args[0], "minmatchlen") && len(args) > 1:
			var valid bool
			o.shortest, valid = resp.ParseInt(args[1])
			if !valid {
				return o, client.ErrNotInteger
			}
			args = args[1:]
		default:
			return o, client.ErrSyntax
		}
	}
	if o.indexes && o.length {
		return o, resp.Error("ERR If you want both the length and indexes, please just use IDX.")
	}
	return o, nil
}

// matches gives the longest common subsequence from its end. Of several it picks Redis's, which on a tie shortens the
// second string.
func matches(first, second []byte) (found []match) {
	width := len(second)
	// shortenFirst has a bit for each pair of prefixes, and lengths the last row of the usual table.
	shortenFirst, lengths := make([]byte, len(first)*width/8+1), make([]uint32, width)
	for i, letter := range first {
		var diagonal, left uint32
		for j, above := range lengths {
			if letter == second[j] {
				left = diagonal + 1
			} else if above > left {
				left = above
				shortenFirst[(i*width+j)>>3] |= 1 << ((i*width + j) & 7)
			}
			diagonal, lengths[j] = above, left
		}
	}
	for i, j := len(first)-1, width-1; i >= 0 && j >= 0; {
		length := 0
		for ; i >= 0 && j >= 0 && first[i] == second[j]; i, j = i-1, j-1 {
			length++
		}
		switch {
		case length > 0:
			found = append(found, match{i + 1, j + 1, length})
		case shortenFirst[(i*width+j)>>3]>>((i*width+j)&7)&1 == 1:
			i--
		default:
			j--
		}
	}
	return found
}

func (o lcsOptions) reply(proto resp.Proto, first []byte, found []match) []byte {
	var common []byte
	for _, m := range slices.Backward(found) {
		common = append(common, first[m.first:m.first+m.length]...)
	}
	switch {
	case o.length:
		return resp.AppendInt(nil, int64(len(common)))
	case !o.indexes:
		return resp.AppendBulk(nil, common)
	}
	found = slices.DeleteFunc(found, func(m match) bool { return int64(m.length) < o.shortest })
	b := resp.AppendArray(resp.AppendBulkString(proto.AppendMap(nil, 2), "matches"), len(found))
	for _, m := range found {
		if o.matchLengths {
			b = resp.AppendArray(b, 3)
		} else {
			b = resp.AppendArray(b, 2)
		}
		for _, start := range []int{m.first, m.second} {
			b = resp.AppendInt(resp.AppendInt(resp.AppendArray(b, 2), int64(start)), int64(start+m.length-1))
		}
		if o.matchLengths {
			b = resp.AppendInt(b, int64(m.length))
		}
	}
	return resp.AppendInt(resp.AppendBulkString(b, "len"), int64(len(common)))
}
