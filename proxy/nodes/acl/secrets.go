package acl

import (
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
)

var redacted = []byte("(redacted)")

// withoutSecrets replaces the arguments that Redis keeps out of SLOWLOG and MONITOR, which it does not do when their
// command is quoted in another. The ACL's verdict depends on none of them.
func withoutSecrets(args resp.Args) [][]byte {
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

func redactFrom(args resp.Args, first int) [][]byte {
	args = slices.Clone(args)
	for i := first; i < len(args); i++ {
		args[i] = redacted
	}
	return args
}

// redactMigrate keeps the options' names, by which Redis finds the keys.
func redactMigrate(args resp.Args) [][]byte {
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
