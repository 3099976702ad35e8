package acl

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

func words(line string) resp.Args { return resp.Command(strings.Fields(line)) }

func show(args resp.Args) string {
	return strings.ReplaceAll(string(bytes.Join(args, []byte(" "))), string(redacted), "#")
}

func TestSecretsAreRedactedAndNothingElse(t *testing.T) {
	for line, want := range map[string]string{
		"AUTH u p":                                     "AUTH # #",
		"hello 3 auth u p setname n":                   "hello 3 auth # # setname n",
		"HELLO 3 AUTH u":                               "HELLO 3 AUTH #",
		"ACL SETUSER u >p":                             "ACL SETUSER # #",
		"CONFIG SET hz 5 RequirePass p":                "CONFIG SET hz 5 RequirePass #",
		"BITSPAN.EXPLAIN AUTH p":                       "BITSPAN.EXPLAIN AUTH #",
		"BITSPAN.EXPLAIN":                              "BITSPAN.EXPLAIN",
		"ACL DRYRUN u CONFIG SET requirepass p":        "ACL DRYRUN u CONFIG SET # #",
		"COMMAND GETKEYS MIGRATE h 1 k 0 9 AUTH2 u p":  "COMMAND GETKEYS MIGRATE h 1 k 0 9 AUTH2 # #",
		"ACL DRYRUN u MIGRATE h 1 k 0 9 KEYS auth key": "ACL DRYRUN u MIGRATE h 1 k 0 9 KEYS auth key",
		"SET auth p":                                   "SET auth p",
	} {
		args := words(line)
		if got := show(Redact(args)); got != want || show(args) != line {
			t.Errorf("%s is shown as %s, and is now %s", line, got, show(args))
		}
	}
	if got := show(DryRun(link.Identity{}, words("ACL SETUSER u >p"))); got != "ACL DRYRUN default ACL SETUSER # #" {
		t.Errorf("a node is asked %s", got)
	}
}

func TestOnlyAUserWithEveryRightIsUnrestricted(t *testing.T) {
	for fields, want := range map[string]bool{
		"commands +@all keys ~* channels &*":                  true,
		"commands +@all keys ~* channels &* databases alldbs": true,
		"commands +@all keys ~* channels &* databases db=0":   false,
		"commands +@all keys %R~* channels &*":                false,
		"commands +@read keys ~* channels &*":                 false,
		"commands +@all keys ~* channels &news":               false,
		"":                                                    false,
	} {
		if unrestricted(resp.AppendCommand(nil, words(fields))) != want {
			t.Errorf("%q: want %v", fields, want)
		}
	}
}

func TestOnlyOKAllowsACommand(t *testing.T) {
	text := func(s string) string { return string(resp.AppendBulkString(nil, s)) }
	for reply, want := range map[string]string{
		"+OK\r\n":  "<nil>",
		text("OK"): "NOPERM OK",
		text("User u has no permissions to access the 'k' key"):     "NOPERM No permissions to access a key",
		text("User u has no permissions to access the 'c' channel"): "NOPERM No permissions to access a channel",
		text("User u has no permissions to run the 'get' command"):  "NOPERM User u has no permissions to run the 'get' command",
		"-ERR User 'u' not found\r\n":                               "cannot check the command against the ACL: ERR User 'u' not found",
	} {
		if got := fmt.Sprint(dryRunVerdict(resp.Value(reply))); got != want {
			t.Errorf("%q gives %s", reply, got)
		}
	}
}
