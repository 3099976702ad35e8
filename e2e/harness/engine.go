package harness

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Engine is a server and its version, named as its folder in .tools is.
type Engine string

// The engines that are tested. Redis88 is also the oracle.
const (
	Redis88  Engine = "redis-8.8"
	Redis72  Engine = "redis-7.2"
	Valkey91 Engine = "valkey-9.1"
)

// Engines lists them all.
var Engines = []Engine{Redis88, Redis72, Valkey91}

// EachEngine runs test as a subtest for each engine, or with -short for the first.
func EachEngine(t *testing.T, test func(t *testing.T, engine Engine)) {
	for _, engine := range Engines {
		t.Run(string(engine), func(t *testing.T) { test(t, engine) })
		if testing.Short() {
			return
		}
	}
}

// MovesAtomically reports whether the engine has atomic slot migration.
func (e Engine) MovesAtomically() bool { return e != Redis72 }

// Server is the path of the engine's server.
func (e Engine) Server(t testing.TB) string {
	t.Helper()
	return e.Tool(t, "server")
}

// Tool is the path of the engine's "server", "cli" or "benchmark". A variable
// such as TEST_REDIS_8_8 names another folder to find them in.
func (e Engine) Tool(t testing.TB, name string) string {
	t.Helper()
	variable := "TEST_" + strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(string(e)))
	family, _, _ := strings.Cut(string(e), "-")
	path := filepath.Join(cmp.Or(os.Getenv(variable), filepath.Join(Root(), ".tools", string(e), "bin")), family+"-"+name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%v; run `make servers`, or set %s to the folder with the programs of %s", err, variable, e)
	}
	return path
}
