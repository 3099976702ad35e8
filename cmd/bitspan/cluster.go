package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/bitspan/bitspan/proxy/config/certificates"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// passwordVariable has no flag, since any user of the machine can read a command line.
const passwordVariable = "BITSPAN_CLUSTER_PASSWORD"

// clusterFlags say how to reach the nodes.
type clusterFlags struct {
	Cluster             []string      `required:"" placeholder:"HOST:PORT" help:"One or more nodes, by address or name, or as redis:// or rediss:// URLs."`
	ClusterUser         string        `placeholder:"NAME" help:"The proxy's own ACL user, which needs all keys, channels and commands. Clients log in as themselves."`
	ClusterPasswordFile string        `placeholder:"FILE" help:"A file with its password, read for each new connection. Or set BITSPAN_CLUSTER_PASSWORD."`
	ClusterTLS          bool          `help:"Use TLS to the nodes. Each of the next four flags implies it."`
	ClusterCAFile       string        `placeholder:"FILE" name:"cluster-ca-file" help:"Trust this authority in place of the system's."`
	ClusterCertFile     string        `placeholder:"FILE" help:"Show the nodes this certificate. Renewed files are picked up."`
	ClusterKeyFile      string        `placeholder:"FILE" help:"The certificate's key."`
	ClusterServerName   string        `placeholder:"NAME" help:"Verify every node's certificate for this name, and not for its own host."`
	Timeout             time.Duration `default:"8s" help:"How long a command waits for a silent node, or for a failover."`
}

func (f clusterFlags) nodes(logger *slog.Logger) (seeds []string, config link.Config, err error) {
	if f.Timeout <= 0 {
		return nil, config, errors.New("--timeout must be above zero")
	}
	user, password, secure := f.ClusterUser, os.Getenv(passwordVariable), f.ClusterTLS
	for i, text := range f.Cluster {
		seed, ok := parseSeed(text)
		if !ok { // the text is not repeated, as it may hold a password
			return nil, config, fmt.Errorf("seed %d of --cluster is not HOST:PORT, or a redis:// or rediss:// URL of database 0 without ?options", i+1)
		}
		seeds = append(seeds, hostPort(seed))
		inURL, _ := seed.User.Password()
		user, password, secure = cmp.Or(user, seed.User.Username()), cmp.Or(password, inURL), secure || seed.Scheme == "rediss"
	}

	config = link.Config{Timeout: f.Timeout, Credentials: func() (string, string) { return user, password }}
	if f.ClusterPasswordFile != "" {
		if _, err := readPassword(f.ClusterPasswordFile, "--cluster-password-file"); err != nil {
			return nil, config, err
		}
		config.Credentials = func() (string, string) {
			current, err := readPassword(f.ClusterPasswordFile, "--cluster-password-file")
			if err != nil {
				logger.Error("cannot log in to a node", "error", err)
			}
			return user, current
		}
	}
	files := certificates.Files{Cert: f.ClusterCertFile, Key: f.ClusterKeyFile, CA: f.ClusterCAFile}
	config.TLS, err = clientTLS(secure, files, f.ClusterServerName, logger)
	return seeds, config, err
}

// clientTLS is nil unless TLS is asked for, or is implied by a file or a server's name.
func clientTLS(asked bool, files certificates.Files, serverName string, logger *slog.Logger) (func(host string) *tls.Config, error) {
	if !asked && files == (certificates.Files{}) && serverName == "" {
		return nil, nil
	}
	source, err := certificates.Open(files, logger)
	return source.Client(serverName), err
}

func hostPort(seed *url.URL) string {
	return net.JoinHostPort(seed.Hostname(), cmp.Or(seed.Port(), "6379"))
}

func parseSeed(text string) (*url.URL, bool) {
	text = strings.TrimSpace(text)
	if !strings.Contains(text, "://") {
		text = "redis://" + text
	}
	seed, err := url.Parse(text)
	return seed, err == nil && (seed.Scheme == "redis" || seed.Scheme == "rediss") && seed.Hostname() != "" && seed.RawQuery == "" &&
		(seed.Path == "" || seed.Path == "/" || seed.Path == "/0")
}

// readPassword leaves out what an editor adds: a byte order mark, and line ends.
func readPassword(path, flag string) (string, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("%s: %w", flag, err)
	}
	return strings.Trim(strings.TrimPrefix(string(text), "\ufeff"), "\r\n"), nil
}
