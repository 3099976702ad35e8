package lua

import (
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/engine/lua/vm"
)

// commonAPI is the part of the table "redis" that a library also has while it loads.
func (m *machine) commonAPI() *vm.Table {
	t := m.Main
	api := t.Record("log", m.log)
	for level, name := range []string{"LOG_DEBUG", "LOG_VERBOSE", "LOG_NOTICE", "LOG_WARNING"} {
		t.SetField(api, name, float64(level))
	}
	t.SetField(api, "REDIS_VERSION", m.server.RedisVersion)
	t.SetField(api, "REDIS_VERSION_NUM", float64(versionNumber(m.server.RedisVersion)))
	if m.server.isValkey() {
		t.SetField(api, "SERVER_NAME", "valkey")
		t.SetField(api, "VALKEY_VERSION", m.server.ValkeyVersion)
		t.SetField(api, "VALKEY_VERSION_NUM", float64(versionNumber(m.server.ValkeyVersion)))
	}
	return api
}

func (m *machine) callAPI(forFunctions bool) *vm.Table {
	t, api := m.Main, m.commonAPI()
	t.SetField(api, "call", func(t *vm.Thread) int {
		result, failed := m.command(t)
		if failed {
			t.Raise(result)
		}
		return t.Return(result)
	})
	t.SetField(api, "pcall", func(t *vm.Thread) int {
		result, _ := m.command(t)
		return t.Return(result)
	})
	t.SetField(api, "acl_check_cmd", m.checkACL)
	t.SetField(api, "setresp", m.setProto)
	t.SetField(api, "sha1hex", hash)
	t.SetField(api, "error_reply", replyMaker(func(t *vm.Thread, text string) *vm.Table {
		return errorTable(t, strings.TrimPrefix(vm.CString(text), "-"))
	}))
	t.SetField(api, "status_reply", replyMaker(func(t *vm.Thread, text string) *vm.Table { return t.Record("ok", text) }))
	t.SetField(api, "set_repl", m.setReplication)
	for flags, name := range []string{"REPL_NONE", "REPL_AOF", "REPL_REPLICA", "REPL_ALL"} {
		t.SetField(api, name, float64(flags))
	}
	t.SetField(api, "REPL_SLAVE", api.Get("REPL_REPLICA"))
	if !forFunctions {
		t.SetField(api, "replicate_commands", func(t *vm.Thread) int { return t.Return(true) })
		t.SetField(api, "breakpoint", func(t *vm.Thread) int { return t.Return(false) })
		t.SetField(api, "debug", func(*vm.Thread) int { return 0 })
	}
	return api
}

// errorTable makes {err = text}. A text of one word gets the code ERR.
func errorTable(t *vm.Thread, text string) *vm.Table {
	code, message, found := strings.Cut(text, " ")
	if !found {
		code, message = "ERR", text
	}
	t.AllocString(len(text))
	return t.Record("err", code+" "+strings.Trim(message, "\r\n"))
}

// commandError is errorTable for the error of a command, which Redis marks.
func commandError(t *vm.Thread, text string) *vm.Table {
	table := errorTable(t, text)
	t.Set(table, "ignore_error_stats_update", true)
	return table
}

func raise(t *vm.Thread, message string) { t.Raise(errorTable(t, "ERR "+message)) }

// valkeyWords turns Redis's messages into Valkey's.
var valkeyWords = strings.NewReplacer(
	"This Redis command", "This Valkey command", "Redis command", "command", "Lua redis lib command", "Command",
	"this redis lib call", "this call", "redis.", "server.",
)

// words spells one of Redis's messages as the server does.
func (m *machine) words(message string) string {
	if m.server.isValkey() {
		return valkeyWords.Replace(message)
	}
	return message
}

// arguments converts the arguments of redis.call, or says what is wrong with them.
func (m *machine) arguments(t *vm.Thread) (args resp.Args, fault string) {
	if t.ArgCount() == 0 {
		return nil, m.words("Please specify at least one argument for this redis lib call")
	}
	args = make(resp.Args, t.ArgCount())
	for i, v := range t.Args(1) {
		text, ok := v.(string)
		if n, isNumber := v.(float64); isNumber {
			text = formatArgument(n)
		} else if !ok {
			return nil, m.words("Lua redis lib command arguments must be strings or integers")
		}
		t.AllocString(len(text))
		args[i] = []byte(text)
	}
	return args, ""
}

// command runs the command of redis.call or redis.pcall.
func (m *machine) command(t *vm.Thread) (result vm.Value, failed bool) {
	args, fault := m.arguments(t)
	if fault != "" {
		return errorTable(t, "ERR "+fault), true
	}
	var reply resp.Value
	refusal := m.ask(t, func() (err error) {
		reply, err = m.host.Call(args, m.scriptProto, t.Discarded())
		return err
	})
	switch {
	case refusal != "":
		return commandError(t, "ERR "+m.words(string(refusal))), true
	case reply.Code() == "NOPERM":
		return commandError(t, "ERR ACL failure in script:"+strings.TrimPrefix(reply.Text(), "NOPERM")), true
	}
	return (&replyReader{t, reply}).value(), reply.Err() != nil
}

func (m *machine) checkACL(t *vm.Thread) int {
	args, fault := m.arguments(t)
	if fault != "" {
		raise(t, fault)
	}
	var allowed bool
	switch m.ask(t, func() (err error) {
		allowed, err = m.host.Allowed(args)
		return err
	}) {
	case UnknownCommand:
		raise(t, m.words("Invalid command passed to redis.acl_check_cmd()"))
	case WrongArity:
		raise(t, m.words("Wrong number of args for redis.acl_check_cmd()"))
	}
	return t.Return(allowed)
}

// integerArg is the first argument as a C integer, or 0 if it is no number.
func integerArg(t *vm.Thread) (int64, bool) {
	n, ok := t.ToNumber(t.Arg(1))
	if !ok {
		return 0, false
	}
	return vm.Int64(n), true
}

func (m *machine) setProto(t *vm.Thread) int {
	if t.ArgCount() != 1 {
		raise(t, m.words("redis.setresp() requires one argument."))
	}
	version, _ := integerArg(t)
	if version != 2 && version != 3 {
		raise(t, "RESP version must be 2 or 3.")
	}
	m.scriptProto = resp.Proto(version)
	return 0
}

// setReplication only checks its argument. The commands reach the nodes one by one, and so are always replicated.
func (m *machine) setReplication(t *vm.Thread) int {
	if t.ArgCount() != 1 {
		raise(t, m.words("redis.set_repl() requires one argument."))
	}
	if flags, _ := integerArg(t); flags&^3 != 0 {
		raise(t, "Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.")
	}
	return 0
}

func (m *machine) log(t *vm.Thread) int {
	level, isNumber := integerArg(t)
	switch {
	case t.ArgCount() < 2:
		raise(t, m.words("redis.log() requires two arguments or more."))
	case !isNumber:
		raise(t, "First argument must be a number (log level).")
	case (level < 0 || level > 3) && m.server.predates(7, 4):
		raise(t, "Invalid debug level.")
	case level < 0 || level > 3:
		raise(t, "Invalid log level.")
	case m.Log == nil:
		return 0
	}
	b := t.NewBuffer()
	for _, v := range t.Args(2) {
		if text, ok := vm.ToString(v); ok {
			b.Add(" ", text)
		}
	}
	m.Log(int(level), strings.TrimPrefix(b.String(), " "))
	return 0
}

func hash(t *vm.Thread) int {
	if t.ArgCount() != 1 {
		raise(t, "wrong number of arguments")
	}
	text, _ := vm.ToString(t.Arg(1))
	t.AllocString(len(text) + 40)
	return t.Return(sha1Hex(text))
}

func replyMaker(makeTable func(t *vm.Thread, text string) *vm.Table) vm.Native {
	return func(t *vm.Thread) int {
		if text, ok := t.Arg(1).(string); ok && t.ArgCount() == 1 {
			return t.Return(makeTable(t, text))
		}
		return t.Return(errorTable(t, "ERR wrong number or type of arguments"))
	}
}
