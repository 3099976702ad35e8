package agent

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// ModuleDir is where the official Redis 8 image keeps the modules that its entrypoint script loads.
const ModuleDir = "/usr/local/lib/redis/modules"

// FindServer returns the image's server. Valkey's images have both names.
func FindServer() (string, error) {
	if server, err := exec.LookPath("valkey-server"); err == nil {
		return server, nil
	}
	server, err := exec.LookPath("redis-server")
	if err != nil {
		return "", fmt.Errorf("the image has neither redis-server nor valkey-server; give spec.image one that has: %w", err)
	}
	return server, nil
}

// FindModules returns the modules in a folder, which need not exist. Like that script, it passes over the
// files that would keep the server from starting.
func FindModules(dir string) []string {
	paths, _ := filepath.Glob(filepath.Join(dir, "*.so")) // only a bad pattern is an error
	return slices.DeleteFunc(paths, func(path string) bool {
		file, err := os.Stat(path)
		return err != nil || file.IsDir() || file.Size() == 0 || file.Mode()&0o111 == 0
	})
}

// preamble returns the lines of redis.conf that depend on the image. Trials need them too, since modules add settings and commands.
func (a *agent) preamble() string {
	var lines strings.Builder
	lines.WriteString(a.Defaults)
	for _, path := range a.Modules {
		fmt.Fprintf(&lines, "loadmodule %s\n", quote(path))
	}
	return lines.String()
}
