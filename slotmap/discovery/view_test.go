package discovery

import (
	"fmt"
	"testing"
)

func TestACircleOfReplicasIsFound(t *testing.T) {
	for primaries, want := range map[[3]string]bool{
		{"-", "a", "a"}: false, {"-", "a", "b"}: false, {"-", "gone", "b"}: false,
		{"b", "a", "-"}: true, {"b", "c", "b"}: true,
	} {
		var nodes string
		for i, primary := range primaries {
			role := map[bool]string{true: "master", false: "slave"}[primary == "-"]
			if i == 0 {
				role = "myself," + role
			}
			nodes += fmt.Sprintf("%c 127.0.0.1:%d@1%[2]d %s %s 0 0 1 connected\n", 'a'+i, 7000+i, role, primary)
		}
		if got := replicatesInCircle(nodes); got != want {
			t.Errorf("primaries %q: got %v", primaries, got)
		}
	}
}
