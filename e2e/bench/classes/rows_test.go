package classes

import (
	"fmt"
	"strings"

	"github.com/bitspan/bitspan/e2e/harness"
)

// size is how large a row's values are.
type size struct {
	name string
	// text and bitmap are in bytes, and members is for each collection.
	text, bitmap, members int
}

var (
	small = size{"small", 16, 1250, 100}
	large = size{"large", 100_000, 1_250_000, 10_000}
)

// row is one kind of round. No key has a hash tag, so several keys span slots.
type row struct {
	name, title string
	// goal is the least ratio with 50 clients on small values, if it is not usualGoal.
	goal float64
	// fills store what the round reads.
	fills []fill
	// round has a string for each round trip, with ";" between its commands. In a word,
	// <c> is the client's number, <n> a random one below spread, <v> a value and <m> a new member.
	round []string
	// sized rows are measured on large values too.
	sized bool
	// inexact rows have replies that differ between servers by right.
	inexact bool
	setup
}

// setup is what stands before the cluster: the proxies beyond the first, and their policy.
type setup struct {
	further int
	split   bool
}

const (
	spread    = 1000
	usualGoal = 0.2
	script    = "return(redis.call('INCR',KEYS[1]))"
	transfer  = "return(redis.call('DECR',KEYS[1])+redis.call('INCR',KEYS[2]))"
)

// numbered repeats text for 1 to count, which take the place of #.
func numbered(text string, count int) string {
	var all strings.Builder
	for i := range count {
		all.WriteString(" " + strings.ReplaceAll(text, "#", fmt.Sprint(i+1)))
	}
	return all.String()
}

func trips(each ...string) []string { return each }

func with(fills ...fill) []fill { return fills }

// Rows with the same setup stand together, and share their proxies.
func rows() []row {
	all := []row{
		{name: "setbit", title: "SETBIT", round: trips("SETBIT bits:<n> 7 1")},
		{name: "get", title: "GET", sized: true, fills: with(texts), round: trips("GET text:<n>")},
		{name: "set", title: "SET", sized: true, round: trips("SET text:<n> <v>")},
		{name: "evalsha", title: "EVALSHA on one key", fills: with(loadScripts), round: trips("EVALSHA " + sha(script) + " 1 count:<n>")},
		{name: "multi-one", title: "MULTI; INCR; EXPIRE; EXEC on one key", round: trips("MULTI; INCR count:<c>; EXPIRE count:<c> 600; EXEC")},
		{name: "watch", title: "WATCH, GET, then MULTI, SET, EXEC on one key", goal: 0.4, sized: true,
			round: trips("WATCH own:<c>", "GET own:<c>", "MULTI; SET own:<c> <v>; EXEC")},

		{name: "mget", title: "MGET of ten keys", sized: true, fills: with(texts), round: trips("MGET" + numbered("text:<n>", 10))},
		{name: "exists", title: "EXISTS of ten keys", fills: with(texts), round: trips("EXISTS" + numbered("text:<n>", 10))},
		{name: "del", title: "SET, then DEL of three keys", round: trips("SET a:<c> <v>", "DEL a:<c> b:<c> c:<c>")},
		{name: "rename", title: "SET, then RENAME", sized: true, round: trips("SET a:<c> <v>", "RENAME a:<c> b:<c>")},
		{name: "rename-hash", title: "HSET, then RENAME", sized: true, round: trips("HSET a:<c> name <v> seen <n>", "RENAME a:<c> b:<c>")},
		{name: "watch-two", title: "WATCH, MGET, then MULTI, two INCRs, EXEC",
			round: trips("WATCH a:<c> b:<c>", "MGET a:<c> b:<c>", "MULTI; INCR a:<c>; INCR b:<c>; EXEC")},
		{name: "evalsha-two", title: "EVALSHA that writes two keys", goal: 0.05, fills: with(loadScripts), round: trips("EVALSHA " + sha(transfer) + " 2 a:<n> b:<n>")},
		{name: "copy", title: "COPY with REPLACE", sized: true, fills: with(texts), round: trips("COPY text:<n> out:<c> REPLACE")},
		{name: "lmove", title: "RPUSH, then LMOVE, then LPOP", sized: true,
			round: trips("RPUSH a:<c> <v>", "LMOVE a:<c> b:<c> LEFT RIGHT", "LPOP b:<c>")},
		{name: "smove", title: "SADD, then SMOVE", round: trips("SADD a:<c> <m>", "SMOVE a:<c> b:<c> <m>")},

		{name: "bitop-2", title: "BITOP of 2 sources", goal: 0.3, sized: true, fills: with(bitmaps(2)), round: trips("BITOP OR out:<c> day:1 day:2")},
		{name: "bitop-30", title: "BITOP of 30 sources", sized: true, fills: with(bitmaps(30)), round: trips("BITOP OR out:<c>" + numbered("day:#", 30))},
		{name: "multi-bitop", title: "MULTI; that BITOP of 2; EXPIRE; EXEC", goal: 0.25, sized: true, fills: with(bitmaps(2)),
			round: trips("MULTI; BITOP OR out:<c> day:1 day:2; EXPIRE out:<c> 600; EXEC")},

		{name: "brpop", title: "RPUSH, then BRPOP on three keys", goal: 0.4, sized: true,
			round: trips("RPUSH low:<c> <v>", "BRPOP high:<c> usual:<c> low:<c> 5")},
		{name: "xread", title: "XADD, then XREAD BLOCK with data there", goal: 0.5, sized: true, inexact: true,
			round: trips("XADD stream:<c> MAXLEN 1 * field <v>", "XREAD BLOCK 5000 STREAMS stream:<c> 0")},

		{name: "sinter", title: "SINTER of 100 members with 200,000", goal: 0.25, fills: with(fewAndMany("SADD")), round: trips("SINTER few many")},
		{name: "sinterstore", title: "SINTERSTORE of 100 members with 200,000", fills: with(fewAndMany("SADD")), round: trips("SINTERSTORE out:<c> few many")},
		{name: "zinterstore", title: "ZINTERSTORE of 100 members with 200,000", fills: with(fewAndMany("ZADD")), round: trips("ZINTERSTORE out:<c> 2 few many")},
		{name: "sunion", title: "SUNION of two", sized: true, fills: with(collections("SADD")), round: trips("SUNION group:1 group:2")},
		{name: "sdiff", title: "SDIFF of two", sized: true, fills: with(collections("SADD")), round: trips("SDIFF group:1 group:2")},
		{name: "zunionstore", title: "ZUNIONSTORE of two", sized: true, fills: with(collections("ZADD")), round: trips("ZUNIONSTORE out:<c> 2 group:1 group:2")},
		{name: "zrangestore", title: "ZRANGESTORE of 10 members from 200,000", fills: with(fewAndMany("ZADD")), round: trips("ZRANGESTORE out:<c> many 0 9")},
		{name: "pfcount", title: "PFCOUNT of three", sized: true, fills: with(collections("PFADD")), round: trips("PFCOUNT group:1 group:2 group:3")},
		{name: "pfmerge", title: "PFMERGE of three", sized: true, fills: with(collections("PFADD")), round: trips("PFMERGE out:<c> group:1 group:2 group:3")},

		{name: "scan", title: "SCAN with COUNT 100", goal: 0.4, inexact: true, fills: with(texts), round: trips("SCAN 0 COUNT 100")},
		{name: "keys", title: "KEYS over 1,000 keys", fills: with(texts), round: trips("KEYS text:1*")},
		{name: "dbsize", title: "DBSIZE", fills: with(texts), round: trips("DBSIZE")},
		{name: "publish", title: "PUBLISH to no subscriber", sized: true, round: trips("PUBLISH news <v>")},
		{name: "wait", title: "SET, then WAIT 0", round: trips("SET own:<c> <v>", "WAIT 0 100")},
		{name: "info", title: "INFO", inexact: true, round: trips("INFO")},
		{name: "config", title: "CONFIG GET", round: trips("CONFIG GET maxmemory-policy")},
		{name: "time", title: "TIME", inexact: true, round: trips("TIME")},
		{name: "ping", title: "PING", round: trips("PING")},
		{name: "hello", title: "HELLO, CLIENT SETINFO", goal: 0.5, inexact: true, round: trips("HELLO 3", "CLIENT SETINFO LIB-NAME bench")},
		{name: "setname", title: "CLIENT SETNAME", round: trips("CLIENT SETNAME bench")},
	}
	for _, proxies := range []int{1, 2, 3, 6} {
		all = append(all, transactions(proxies)...)
	}
	return append(all, row{name: "mset-split", title: "MSET of ten keys, under Split", goal: 0.43, sized: true, round: mset, setup: setup{split: true}})
}

var mset = trips("MSET" + numbered("text:<n> <v>", 10))

// transactions are the rows whose cost depends on the number of proxies.
func transactions(proxies int) []row {
	goal := map[int]float64{1: 0.4, 2: 0.25}[proxies]
	all := []row{
		{name: "multi-setbit", title: "MULTI; SETBIT on three hot keys; EXEC", goal: goal,
			round: trips("MULTI; SETBIT month <n> 1; SETBIT week <n> 1; SETBIT day <n> 1; EXEC")},
		{name: "multi-incr", title: "MULTI; INCR a; DECR b; EXEC", goal: goal, round: trips("MULTI; INCR a:<n>; DECR b:<n>; EXEC")},
		{name: "mset", title: "MSET of ten keys", goal: map[int]float64{1: 0.3}[proxies], sized: proxies == 1, round: mset},
	}
	for i := range all {
		all[i].further = proxies - 1
		all[i].name += fmt.Sprint("-", proxies)
		if proxies > 1 {
			all[i].title += fmt.Sprintf(", through %d proxies", proxies)
		}
	}
	return all
}

// fill gives the commands that store a row's keys.
type fill func(size) []harness.Command

func texts(s size) (commands []harness.Command) {
	value := strings.Repeat("v", s.text)
	for i := range spread {
		commands = append(commands, harness.Command{"SET", fmt.Sprint("text:", i), value})
	}
	return commands
}

func loadScripts(size) []harness.Command {
	return []harness.Command{{"SCRIPT", "LOAD", script}, {"SCRIPT", "LOAD", transfer}}
}

func bitmaps(count int) fill {
	return func(s size) (commands []harness.Command) {
		for day := range count {
			bits := make([]byte, s.bitmap)
			for at := day; at < len(bits); at += 32 {
				bits[at] = 1 << (day % 8)
			}
			commands = append(commands, harness.Command{"SET", fmt.Sprint("day:", day+1), bits})
		}
		return commands
	}
}

// members adds count members to a key, numbered from first in steps of step.
func members(add, key string, first, step, count int) (commands []harness.Command) {
	for i := range count {
		if i%5000 == 0 {
			commands = append(commands, harness.Command{add, key})
		}
		last, number := &commands[len(commands)-1], first+i*step
		if add == "ZADD" {
			*last = append(*last, number)
		}
		*last = append(*last, fmt.Sprint("user:", number))
	}
	return commands
}

// fewAndMany stores 100 members, and 200,000 that include them.
func fewAndMany(add string) fill {
	return func(size) []harness.Command {
		return append(members(add, "few", 0, 2000, 100), members(add, "many", 0, 1, 200_000)...)
	}
}

// collections stores three, each of which shares half of its members with the next.
func collections(add string) fill {
	return func(s size) (commands []harness.Command) {
		for i := range 3 {
			commands = append(commands, members(add, fmt.Sprint("group:", i+1), i*s.members/2, 1, s.members)...)
		}
		return commands
	}
}
