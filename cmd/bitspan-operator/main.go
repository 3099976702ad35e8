// Command bitspan-operator runs Redis Clusters and their proxies on Kubernetes.
package main

import (
	"github.com/alecthomas/kong"
	"github.com/redis/go-redis/v9/logging"
	_ "golang.org/x/crypto/x509roots/fallback" // the public authorities, for a system that has none, such as the image
)

// version is set at link time.
var version = "dev"

type commandLine struct {
	Manager managerCommand `cmd:"" help:"Run the controllers."`
	Agent   agentCommand   `cmd:"" help:"Run in a Redis pod."`

	Version kong.VersionFlag `env:"-" help:"Print the version."`
}

func main() {
	logging.Disable() // go-redis would log each failed dial; its callers report them
	ctx := kong.Parse(&commandLine{},
		kong.Name("bitspan-operator"),
		kong.Description("Runs Redis Clusters and their proxies on Kubernetes."),
		kong.DefaultEnvars("BITSPAN"),
		kong.Vars{"version": version},
	)
	ctx.FatalIfErrorf(ctx.Run())
}
