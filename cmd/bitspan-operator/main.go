// Command bitspan-operator runs Redis Clusters and their proxies on Kubernetes.
package main

import (
	"github.com/alecthomas/kong"
)

// version is set at link time.
var version = "dev"

type commandLine struct {
	Manager managerCommand `cmd:"" help:"Run the controllers."`

	Version kong.VersionFlag `env:"-" help:"Print the version."`
}

func main() {
	ctx := kong.Parse(&commandLine{},
		kong.Name("bitspan-operator"),
		kong.Description("Runs Redis Clusters and their proxies on Kubernetes."),
		kong.DefaultEnvars("BITSPAN"),
		kong.Vars{"version": version},
	)
	ctx.FatalIfErrorf(ctx.Run())
}
