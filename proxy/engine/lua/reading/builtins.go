package reading

import (
	"slices"
	"strings"
)

var (
	// plainGlobals cannot lead to redis.call or to a metatable. Any other global ends the proof.
	plainGlobals = strings.Fields(`assert bit cjson cmsgpack collectgarbage coroutine error gcinfo ipairs math next os pairs
		pcall rawequal rawget rawset select string struct table tonumber tostring type unpack xpcall _VERSION`)
	// mustBeFollowed can run a command, or decide which function does.
	mustBeFollowed = strings.Fields("redis redis.call redis.pcall redis.register_function")
	// observers neither keep, change, call nor return an argument.
	observers = strings.Fields(`cjson.encode cmsgpack.pack rawequal redis.acl_check_cmd redis.log table.concat table.getn
		table.maxn tonumber tostring type`)
)

func (a *analysis) global(name string) set {
	switch main := a.function(a.Main); {
	case name == "KEYS":
		return main.keys
	case name == "ARGV":
		return main.argv
	case name == "redis" || name == "server":
		return set{{kind: builtin, text: "redis"}}
	case name == "xpcall" || name == "coroutine":
		a.catches = true
	case !slices.Contains(plainGlobals, name):
		a.lose("uses " + name + ", which can lead to any command")
	}
	return set{{kind: builtin, text: name}}
}

func (a *analysis) call(callees set, args tuple) (results tuple) {
	const deepest = 8
	a.nested++
	if a.nested > deepest {
		a.lose("has too many builtins call one another")
	}
	for _, callee := range callees {
		if a.spend(1 + len(args.fixed)) {
			a.mergeTuple(&results, a.callOne(callee, args))
		}
	}
	a.nested--
	return results
}

func (a *analysis) callOne(callee value, args tuple) tuple {
	if f := callee.function; f != nil {
		a.add(&a.running.callees, set{callee})
		if a.running.atLoad {
			a.mark(&f.atLoad)
		}
		if a.running.atCall {
			a.mark(&f.atCall)
		}
		a.enter(f, args)
		return f.results
	}
	if callee.kind != builtin {
		callee.text = ""
	}
	numeric := subscript{isNumber: true}
	switch callee.text {
	case "redis.call", "redis.pcall":
		a.running.commands = append(a.running.commands, redisCall{a.at, args, callee.text == "redis.pcall"})
	case "redis.register_function":
		a.register(args)
	case "assert":
		return args
	case "select":
		return tuple{rest: a.union(a.flatten(args.from(1)), counted(args.at(0)))}
	case "pcall":
		if slices.ContainsFunc(args.at(0), func(v value) bool { return v.kind != builtin || v.text == "redis.call" }) {
			a.catches = true
		}
		a.escape(a.flatten(a.call(args.at(0), args.from(1))))
	case "pairs", "ipairs":
		return tuple{fixed: []set{{{kind: builtin, text: "next"}}, args.at(0), unknown}}
	case "next":
		return tuple{fixed: []set{unknown, a.read(args.at(0), subscript{})}}
	case "unpack":
		return tuple{rest: a.read(args.at(0), numeric)}
	case "table.insert":
		inserted := args.from(1)
		if len(args.fixed) == 3 && !args.open {
			inserted = inserted.from(1)
		}
		a.write(args.at(0), numeric, a.flatten(inserted))
	case "table.remove":
		a.write(args.at(0), numeric, nil)
		return tuple{fixed: []set{a.read(args.at(0), numeric)}}
	case "table.sort":
		a.write(args.at(0), numeric, nil)
		items := a.read(args.at(0), numeric)
		a.call(args.at(1), tuple{fixed: []set{items, items}})
	default:
		if !slices.Contains(observers, callee.text) {
			a.escape(a.flatten(args))
		}
	}
	return unknowns
}

// counted is what select gives for "#", if its first argument can be that.
func counted(selector set) set {
	if slices.ContainsFunc(selector, func(v value) bool { return v.kind != literalNumber }) {
		return unknown
	}
	return nil
}

// register takes every function among the arguments, or in them, as a callback, and every other value as its name.
func (a *analysis) register(args tuple) {
	given := a.flatten(args)
	for _, v := range given {
		if v.kind == aTable {
			a.merge(&given, a.read(set{v}, subscript{}))
		}
	}
	for _, v := range given {
		if v.kind == builtin {
			a.lose("registers " + v.text)
		}
		if f := v.function; f != nil {
			a.giveArguments(f)
			a.add(&f.names, given)
			a.mark(&f.atCall)
			a.enter(f, tuple{fixed: []set{f.keys, f.argv}})
		}
	}
}
