package gather

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// longestScore is the most bytes of a score's text.
	longestScore = 26
	// commandMembers bounds the members of one SADD or ZADD, and the scores of one spellScript.
	commandMembers = 2048
)

// spellScript has a node write out scores. Redis's digits are not always the shortest, and Go's are.
const spellScript = `#!lua flags=no-writes
local scores = {}
for i = 1, #ARGV[1] / 8 do scores[i] = {double = (struct.unpack('<d', ARGV[1], 8 * i - 7))} end
return scores`

// plain reports whether a score is infinite or whole, so that appendScore writes it as Redis does.
func plain(score float64) bool {
	return math.IsInf(score, 0) || score == math.Trunc(score) && math.Abs(score) < 1<<52 && (score != 0 || !math.Signbit(score))
}

// appendScore appends text from which a node reads the very same number.
func appendScore(b []byte, score float64) []byte {
	switch {
	case math.IsInf(score, 1):
		return append(b, "inf"...)
	case math.IsInf(score, -1):
		return append(b, "-inf"...)
	case plain(score):
		return strconv.AppendInt(b, int64(score), 10)
	}
	return strconv.AppendFloat(b, score, 'g', -1, 64)
}

// reply gives a result to the client.
func (c *algebra) reply(a *txn.Attempt, result *members) (reply []byte, err error) {
	count, proto := len(result.entries), a.Caller.Proto
	if c.sorted {
		if err := compute(a, 3*count*memberTime, func() error { result.sort(); return nil }); err != nil {
			return nil, err
		}
	}
	var spelt resp.Scalars
	size := framing + result.bytes() + count*framing
	if c.withScores {
		if spelt, err = c.spell(a, result); err != nil {
			return nil, err
		}
		size += count * (longestScore + framing)
	}
	if err := grow(a.Memory, &reply, size); err != nil {
		return nil, err
	}
	switch {
	case !c.sorted:
		reply = proto.AppendSet(reply, count)
	case c.withScores && proto == resp.RESP2:
		reply = resp.AppendArray(reply, 2*count)
	default:
		reply = resp.AppendArray(reply, count)
	}
	err = compute(a, count*memberTime, func() error {
		for i := range result.entries {
			if e := &result.entries[i]; c.withScores {
				reply = appendPair(reply, proto, result.name(e), e.score, &spelt)
			} else {
				reply = resp.AppendBulk(reply, result.name(e))
			}
		}
		return nil
	})
	return reply, err
}

func appendPair(b []byte, proto resp.Proto, name []byte, score float64, spelt *resp.Scalars) []byte {
	text := make([]byte, 0, longestScore)
	if plain(score) {
		text = appendScore(text, score)
	} else {
		text, _ = spelt.Next()
	}
	if proto == resp.RESP2 {
		return resp.AppendBulk(resp.AppendBulk(b, name), text)
	}
	b = resp.AppendBulk(resp.AppendArray(b, 2), name)
	return append(append(append(b, byte(resp.Double)), text...), "\r\n"...)
}

// spell gives the texts of the scores that are not plain, in their order.
func (c *algebra) spell(a *txn.Attempt, result *members) (resp.Scalars, error) {
	var packed, spelt []byte
	for i := range result.entries {
		if score := result.entries[i].score; !plain(score) {
			if err := grow(a.Memory, &packed, 8*commandMembers-len(packed)%(8*commandMembers)); err != nil {
				return nil, err
			}
			packed = binary.LittleEndian.AppendUint64(packed, math.Float64bits(score))
		}
	}
	var requests []nodes.Request
	for scores := range slices.Chunk(packed, 8*commandMembers) {
		requests = append(requests, nodes.Request{Target: nodes.Key(c.keys[0]), Login: a.Own(), Args: resp.Command("EVAL_RO", spellScript, 0, scores)})
	}
	for _, answer := range a.Send(requests...) {
		if err := cmp.Or(answer.Failure(), grow(a.Memory, &spelt, len(answer.Reply))); err != nil {
			return nil, err
		}
		spelt = append(spelt, answer.Reply...)
		a.Memory.Shrink(len(answer.Reply))
	}
	return spelt, nil
}

// store writes a result. It goes through a temporary key and the client's own command, so that the keyspace event is
// that command's.
func (c *algebra) store(a *txn.Attempt, result *members, apart bool) (txn.Effect, error) {
	count, slot := len(result.entries), slotmap.Slot(c.destination)
	add, words, each := "SADD", 1, framing
	if c.sorted {
		add, words, each = "ZADD", 2, 2*framing+longestScore
	}
	if err := txn.CheckImport(a, c.call.Command, result.bytes()+count*each); err != nil {
		return txn.Fail(err), nil
	}
	if err := a.Memory.Grow(count * (words*argSize + (words-1)*longestScore)); err != nil {
		return txn.Effect{}, err
	}
	key, commands := c.destination, []resp.Args{resp.Command("DEL", c.destination)}
	if !apart {
		key, commands = []byte(scratch.Key(slot)), nil
	}
	err := compute(a, count*memberTime, func() error {
		scores := make([]byte, 0, count*(words-1)*longestScore)
		for entries := range slices.Chunk(result.entries, commandMembers) {
			args := append(make(resp.Args, 0, 2+words*len(entries)), []byte(add), key)
			// A node searches a small sorted set from its lowest score, and the members most likely came in rising order.
			for i := len(entries) - 1; i >= 0; i-- {
				if c.sorted {
					scores = appendScore(scores[len(scores):], entries[i].score)
					args = append(args, scores)
				}
				args = append(args, result.name(&entries[i]))
			}
			commands = append(commands, args)
		}
		return nil
	})
	switch {
	case apart:
		return writing(slot, resp.AppendInt(nil, int64(count)), commands...), err
	case c.sorted:
		return storing(slot, append(commands, resp.Command(c.call.Args[:2], 1, key)), key), err
	default:
		return storing(slot, append(commands, resp.Command(c.call.Args[:2], key)), key), err
	}
}

// storing is the effect of commands that fill temporary keys and then store them. The reply is the node's to the last: a
// script that is replayed works the result out again, and its sources may include the one that it has stored.
func storing(slot int, commands []resp.Args, temporary ...[]byte) txn.Effect {
	effect := txn.Last(slot, true, append(commands, resp.Command("UNLINK", temporary))...)
	effect.Reply = func(replies [][]resp.Value) []byte { return txn.UnlessFailed(replies[0][len(commands)-1])(replies) }
	return effect
}

// writing is the effect of commands for one slot, whose reply is known unless one of them fails.
func writing(slot int, reply []byte, commands ...resp.Args) txn.Effect {
	effect := txn.Last(slot, true, commands...)
	effect.Reply = txn.UnlessFailed(reply)
	return effect
}
