package session

import (
	"strings"
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestAProxyStopsAndNamesACommandThatTheNodesLack(t *testing.T) {
	for removed, want := range map[string]string{"ACL": "ACL DRYRUN", "DUMP": "DUMP"} {
		t.Run(removed, func(t *testing.T) {
			t.Parallel()
			options := harness.StartCluster(t, harness.Options{Config: []string{"rename-command " + removed + ` ""`}}).ProxyOptions()
			options.Unready = true
			p := harness.StartProxyWith(t, options)
			harness.Until(t, "the proxy names the command, or is ready", func() bool { return strings.Contains(p.Log(), want) || p.Ready() })
			if p.Ready() {
				t.Fatal("the proxy is ready")
			}
			if p.Wait(t) == nil {
				t.Error("the proxy's exit status is 0")
			}
		})
	}
}
