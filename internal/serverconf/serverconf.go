// Package serverconf has the settings that every cluster which bitspan starts gets, and that depend on the server's program.
package serverconf

import (
	"context"
	"fmt"
	"os/exec"
	"regexp"
	"strconv"
)

// firstWithDatabases is the first Valkey that has numbered databases in a cluster.
const firstWithDatabases = 9

var valkeyVersion = regexp.MustCompile(`^Valkey server v=(\d+)`)

// Defaults returns lines of redis.conf for a node of a cluster. Later lines override them.
func Defaults(ctx context.Context, server string) (string, error) {
	version, err := exec.CommandContext(ctx, server, "--version").Output()
	if err != nil {
		return "", fmt.Errorf("run %s --version: %w", server, err)
	}
	if match := valkeyVersion.FindSubmatch(version); match != nil {
		if major, _ := strconv.Atoi(string(match[1])); major >= firstWithDatabases {
			return "cluster-databases 16\n", nil // as many as one Redis has
		}
	}
	return "", nil
}
