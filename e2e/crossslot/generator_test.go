package crossslot_test

import (
	"math/rand/v2"
	"strconv"
	"strings"
)

// In a template, <type is a key that is read and >type one that is written. Other words with a $ come from values, and
// a|b is either word, where _ is none.
var (
	oneSlotWrites = lines(`
		SET >str $v _|NX|XX|GET|KEEPTTL; APPEND >str $v; INCRBY >str $n; SETRANGE >str $i $v; GETDEL >str; SETBIT >str $bit 0|1
		BITFIELD >str SET u5 $bit $n INCRBY i7 #2 $n; DEL >any; PEXPIREAT >any $time; PERSIST >any
		RPUSH >list $v $v $n; LPUSH >list $n; LPOP >list _|2; LREM >list 0 $v; LTRIM >list 0 5; LSET >list $n $v
		SADD >set $v $v $v $n; SADD >set $n $n; SREM >set $v
		ZADD >zset $score $v $score $v $score $v; ZINCRBY >zset $n $v; ZREM >zset $v; ZPOPMIN >zset
		HSET >hash $v $n $v $v; HINCRBY >hash $v $n; HDEL >hash $v
		PFADD >hll $v $v $bit; GEOADD >geo $i $i $v $i $i $v; XADD >stream $id $v $v; XTRIM >stream MAXLEN 3
		EVAL return(redis.call('STRLEN',KEYS[1])) 1 >list; BLPOP >list 0.001; MSETEX 1 >str $v _|NX PXAT $time`)
	gatherWrites = lines(`
		BITOP AND|OR|XOR >str <str <str _|<str; BITOP NOT >str <str
		SINTERSTORE|SUNIONSTORE|SDIFFSTORE >set <set <set _|<set
		ZUNIONSTORE|ZINTERSTORE >zset 2 <zset <zset|<set; ZUNIONSTORE|ZINTERSTORE >zset 3 <zset <zset <set WEIGHTS 2 $n 0.5 AGGREGATE MIN|MAX|SUM|BAD
		ZDIFFSTORE >zset 2|2|2|2x|0|9 <zset <zset; ZRANGESTORE >zset <zset $n $n _|REV|BYSCORE
		PFMERGE >hll <hll _|<hll; COPY <any >any _|REPLACE|REPLACE|BAD
		SORT <list|<set|<zset ALPHA _|DESC STORE >list; SORT <list LIMIT 0 3 STORE >list; SORT <list BY nosort STORE >list
		GEOSEARCHSTORE >geo <geo FROMLONLAT $i $i BYRADIUS 500 km ASC; GEOSEARCHSTORE >zset <geo FROMMEMBER $v BYBOX 900 900 km STOREDIST
		GEORADIUS <geo $i $i 600 km STORE >geo; GEORADIUSBYMEMBER <geo $v 600 km STOREDIST >zset`)
	reads = lines(`
		GET <str; STRLEN <str; BITCOUNT <str; BITPOS <str 1; GETRANGE <str 0 $i; TYPE <any; PEXPIRETIME <any
		MGET <str <str <any; EXISTS|TOUCH <any <any <any; LCS <str <str _|LEN|IDX
		LRANGE <list 0 -1; LPOS <list $v; SMEMBERS <set; SISMEMBER <set $v; HGETALL <hash; HGET <hash $v
		SINTER|SUNION|SDIFF <set <set _|<set; SINTERCARD 2 <set <set; SINTERCARD 2|2|2x <set <set LIMIT|LIMIT|BAD $n
		ZRANGE <zset 0 -1 WITHSCORES; ZSCORE <zset $v; ZUNION|ZINTER|ZDIFF 2 <zset <zset|<set _|WITHSCORES; ZINTERCARD 2 <zset <zset
		PFCOUNT <hll _|<hll _|<hll; GEOPOS <geo $v; XRANGE <stream - +; XREAD COUNT 2 STREAMS <stream <stream 0 0
		PING _|hello; ECHO $v; PUBLISH news $v`)
	// These write several slots, so that a transaction needs Split for them.
	scatteredWrites = lines(`
		MSET >str $v >str $v _|_|_|>str; DEL|UNLINK >any >any
		LMPOP 2 >list >list LEFT|RIGHT|UP; LMPOP 3 >list >list >list LEFT COUNT 2; ZMPOP 2 >zset >zset MIN|MAX
		BRPOP >list >list 0.001; BZPOPMAX >zset >zset 0.001; BLMPOP 0.001 2 >list >list LEFT`)
	moves = lines(`
		RENAME|RENAMENX >any >any; RENAME >list >list; SMOVE >set >set $v; RPOPLPUSH >list >list
		LMOVE >list >list LEFT|RIGHT LEFT|RIGHT|UP; BLMOVE >list >list LEFT RIGHT 0.001
		MSETNX >any $v >any $v _|_|_|>str; MSETEX 2|2|2|2x >str $v >any $v _|NX|XX|BAD PXAT $time`)
	keyspace = lines(`DBSIZE; KEYS *s*`)
	mistakes = lines(`GET; NOPE <str`)

	types  = strings.Fields("str list set zset hash hll geo stream")
	values = map[string][]string{
		"$v":     {"a", "b", "c", "ab", "abc", "1", "2", "\x00\xff\r\n", ""},
		"$n":     strings.Fields("-2 -1 0 1 2 3 7"),
		"$i":     strings.Fields("0 1 2 3 4"),
		"$bit":   strings.Fields("0 3 9 17 64 300"),
		"$score": strings.Fields("0 1 2 -3 0.1 2.5 1e20 inf -inf"),
		"$time":  strings.Fields("4102444800000 4102444800001 4202444800000"),
	}
)

func lines(text string) []string {
	return strings.FieldsFunc(strings.TrimSpace(text), func(r rune) bool { return r == ';' || r == '\n' })
}

// keyForms make each type's keys. Most have no tag, and the others let a transaction write several keys of one slot.
var keyForms = []string{"%:1", "%:2", "%:3", "%}{", "{t}%"}

func allKeys() (keys []string) {
	for _, kind := range types {
		for _, form := range keyForms {
			keys = append(keys, strings.ReplaceAll(form, "%", kind))
		}
	}
	return keys
}

type generator struct {
	*rand.Rand
	// writeTo, unless empty, is the form of every key that is written.
	writeTo string
	lastID  int
}

func pick[T any](g *generator, items []T) T { return items[g.IntN(len(items))] }

func (g *generator) command(templates []string) (command []string) {
	for _, choices := range strings.Fields(pick(g, templates)) {
		switch word := pick(g, strings.Split(choices, "|")); {
		case word == "_":
		case word == "$id":
			g.lastID++
			command = append(command, strconv.Itoa(g.lastID))
		case word[0] == '$':
			command = append(command, pick(g, values[word]))
		case word[0] == '<' || word[0] == '>':
			command = append(command, g.key(word[1:], word[0] == '>'))
		default:
			command = append(command, word)
		}
	}
	return command
}

func (g *generator) key(kind string, written bool) string {
	if kind == "any" || g.IntN(40) == 0 {
		kind = pick(g, types)
	}
	form := pick(g, keyForms)
	if written && g.writeTo != "" {
		form = g.writeTo
	}
	return strings.ReplaceAll(form, "%", kind)
}
