package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/operator/node"
)

// readSettings returns the mounted settings and their revision. Any goroutine may call it.
func (a *agent) readSettings() (settings node.Settings, revision string, err error) {
	data, err := os.ReadFile(a.SettingsFile)
	if err != nil {
		return settings, "", err
	}
	if err := json.Unmarshal(data, &settings); err != nil {
		return settings, "", fmt.Errorf("read %s: %w", a.SettingsFile, err)
	}
	return settings, node.Revision(data), nil
}

// adoptSettings reads the settings, and has the agent log in to its peers with them from now on.
func (a *agent) adoptSettings() (settings node.Settings, revision string, err error) {
	if settings, revision, err = a.readSettings(); err != nil {
		return settings, "", err
	}
	network, err := node.NewNetwork(a.Cluster, a.Port, a.AgentPort, settings)
	if err == nil {
		a.network = network
	}
	return settings, revision, err
}

func (a *agent) writeStartFiles(ctx context.Context) error {
	settings, _, err := a.adoptSettings()
	if err != nil {
		return err
	}
	if a.inForce, err = a.try(ctx, settings); err != nil {
		return err
	}
	// With AOF on, a server ignores its snapshot, and with it off, its log. So it starts in the mode that
	// wrote its files, and changes once it has loaded them.
	if a.has(logManifest) || a.has(snapshotFile) {
		mode := "no"
		if a.has(logManifest) {
			mode = "yes"
		}
		a.inForce.config["appendonly"], a.inForce.values["appendonly"] = mode, mode
	}

	owned := map[string]string{
		"dir":                             a.DataDir,
		"port":                            strconv.Itoa(a.Port),
		"unixsocket":                      a.runFile("server.sock"),
		"unixsocketperm":                  "600",
		"aclfile":                         a.runFile("users.acl"),
		"masteruser":                      node.ReplicationUser,
		"masterauth":                      string(settings.ReplicationPassword),
		"cluster-enabled":                 "yes",
		"cluster-port":                    strconv.Itoa(a.BusPort),
		"cluster-announce-ip":             a.IP,
		"cluster-allow-replica-migration": "no",
		"cluster-require-full-coverage":   "no",
	}
	if a.Listen != "" {
		owned["bind"], owned["bind-source-addr"] = a.Listen, a.Listen
	}
	if settings.TLS != nil {
		files, err := a.writeCertificate(settings.TLS)
		if err != nil {
			return err
		}
		maps.Copy(owned, files)
		maps.Copy(owned, map[string]string{
			"port": "0", "tls-port": strconv.Itoa(a.Port), "tls-cluster": "yes", "tls-replication": "yes", "tls-auth-clients": "no",
		})
	}

	a.owned = owned

	// A user default that the file does not name would need no password.
	users := map[string][]string{"default": {"off"}, agentUser: {"on", ">" + a.password, "+@all"}}
	maps.Copy(users, a.inForce.users)
	var acl strings.Builder
	for name, rules := range users {
		fmt.Fprintf(&acl, "user %s %s\n", name, strings.Join(rules, " "))
	}
	return errors.Join(
		writeFile(a.runFile("users.acl"), []byte(acl.String())),
		writeFile(a.runFile("redis.conf"), []byte(a.preamble()+render(a.inForce.config)+render(owned))),
		a.unmarkComplete())
}

// writeCertificate returns the settings that name the files.
func (a *agent) writeCertificate(c *node.Certificate) (map[string]string, error) {
	files := map[string]string{}
	for setting, pem := range map[string][]byte{"tls-ca-cert-file": c.CA, "tls-cert-file": c.Cert, "tls-key-file": c.Key} {
		files[setting] = a.runFile(setting + ".pem")
		if err := writeFile(files[setting], pem); err != nil {
			return nil, err
		}
	}
	return files, nil
}
