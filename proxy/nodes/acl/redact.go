package acl

import (
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
)

var redacted = []byte("(redacted)")

var secretSettings = []string{"requirepass", "masterauth", "primaryauth", "masteruser", "primaryuser", "tls-key-file-pass", "tls-client-key-file-pass"}

// Redact replaces what Redis keeps out of SLOWLOG and MONITOR, and no more. It also looks into a command that another
// quotes. The arguments are not changed.
func Redact(args resp.Args) resp.Args {
	is := func(i int, word string) bool { return i < len(args) && resp.Is(args[i], word) }
	quoted := func(from int) resp.Args {
		if from >= len(args) {
			return args
		}
		return slices.Concat(args[:from], withoutSecrets(args[from:]))
	}
	switch {
	case is(0, "auth"):
		return redactFrom(args, 1)
	case is(0, "acl") && (is(1, "setuser") || is(1, "deluser") || is(1, "getuser")):
		return redactFrom(args, 2)
	case is(0, "hello"):
		return redactAfter(args, 2, "auth")
	case is(0, "config") && is(1, "set"):
		return redactAfter(args, 1, secretSettings...)
	case is(0, "bitspan.explain"):
		return quoted(1)
	case is(0, "command") && (is(1, "getkeys") || is(1, "getkeysandflags")):
		return quoted(2)
	case is(0, "acl") && is(1, "dryrun"):
		return quoted(3)
	}
	return args
}

// withoutSecrets replaces the arguments that Redis keeps out of SLOWLOG and MONITOR, which it does not do when their
// command is quoted in another. The ACL's verdict depends on none of them.
func withoutSecrets(args resp.Args) resp.Args {
	switch name := args[0]; {
	case resp.Is(name, "auth"), resp.Is(name, "hello"):
		return redactFrom(args, 1)
	case resp.Is(name, "acl"), resp.Is(name, "config"):
		return redactFrom(args, 2)
	case resp.Is(name, "migrate"):
		return redactMigrate(args)
	}
	return args
}

func redactFrom(args resp.Args, first int) resp.Args {
	args = slices.Clone(args)
	for i := first; i < len(args); i++ {
		args[i] = redacted
	}
	return args
}

// redactMigrate keeps the options' names, by which Redis finds the keys.
func redactMigrate(args resp.Args) resp.Args {
	const firstOption = 6
	args = slices.Clone(args)
	for i, secrets := firstOption, 0; i < len(args); i++ {
		switch {
		case secrets > 0:
			args[i] = redacted
			secrets--
		case resp.Is(args[i], "auth"):
			secrets = 1
		case resp.Is(args[i], "auth2"):
			secrets = 2
		case resp.Is(args[i], "keys"):
			return args
		}
	}
	return args
}

// redactAfter replaces count arguments after each of some words.
func redactAfter(args resp.Args, count int, words ...string) resp.Args {
	shown := slices.Clone(args)
	for i, arg := range args {
		if slices.ContainsFunc(words, func(word string) bool { return resp.Is(arg, word) }) {
			for j := i + 1; j <= i+count && j < len(args); j++ {
				shown[j] = redacted
			}
		}
	}
	return shown
}
