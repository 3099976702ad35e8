package commands_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
	"github.com/bitspan/bitspan/slotmap"
)

func TestModuleCommandsWithUndeclaredKeysAreSplitOrRefused(t *testing.T) {
	t.Parallel()
	module := filepath.Join(t.TempDir(), "modules.so")
	if output, err := exec.Command("cc", "-shared", "-fPIC", "-o", module, "testdata/modules.c").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	options := harness.Options{Config: []string{"loadmodule " + module}}
	cluster := harness.StartCluster(t, options)
	c, oracle := harness.StartProxy(t, cluster, "--timeout", "2s").Dial(t), harness.Dial(t, harness.StartStandalone(t, options).Addr())
	same := func(t *testing.T, script string) {
		t.Helper()
		for line := range strings.SplitSeq(script, ";") {
			if got, want := c.Do(strings.Fields(line)), oracle.Do(strings.Fields(line)); got != want {
				t.Errorf("%s gave %v, and Redis %v", line, got, want)
			}
		}
	}
	same(t, "MSET a 1 b 2 c 3 {a}2 4")

	t.Run("split", func(t *testing.T) {
		same(t, "JSON.MGET a $; JSON.MGET a {a}2 $; JSON.MGET a b none c {a}2 a $; JSON.MGET a; MULTI; JSON.MGET c b a $; JSON.MGET a {a}2 $; EXEC")
	})
	t.Run("in one slot", func(t *testing.T) {
		same(t, "CMS.MERGE {a}d 2 a {a}2; TDIGEST.MERGE {a}d 1 a; CMS.MERGE a 0; CMS.MERGE a 9 {a}2; TS.CREATERULE a {a}2; TS.READ a 0")
	})
	t.Run("refused", func(t *testing.T) {
		for line, want := range map[string]string{
			"CMS.MERGE a 2 {a}2 b WEIGHTS 1 1": "CROSSSLOT", "TDIGEST.MERGE a 1 b": "CROSSSLOT",
			"TS.CREATERULE a b AGGREGATION avg 1": "CROSSSLOT", "TS.DELETERULE a b": "CROSSSLOT",
			"TS.READ a 0 BLOCK 0 1": "ERR bitspan does not run", "TS.MGET FILTER x=y": "ERR bitspan does not run",
			"FT.SEARCH index *": "ERR bitspan does not run",
		} {
			if reply := c.Do(strings.Fields(line)); !reply.HasError(want) {
				t.Errorf("%s gave %v", line, reply)
			}
		}
	})
	t.Run("in a half-migrated slot", func(t *testing.T) {
		cluster.BeginMigration(t, slotmap.Slot("a"), cluster.OwnerOf(t, "b")).MoveKeys(t, "{a}2")
		same(t, "JSON.MGET a {a}2 b $")
		for _, line := range []string{"JSON.MGET a {a}2 $", "CMS.MERGE a 1 {a}2"} {
			if got, want := c.Do(strings.Fields(line)), oracle.Do(strings.Fields(line)); got != want && !got.HasError("ERR timed out") {
				t.Errorf("%s gave %v, and Redis %v", line, got, want)
			}
		}
	})
}
