// Command bitspan makes a Redis Cluster look like one Redis.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
	_ "golang.org/x/crypto/x509roots/fallback" // the public authorities, for a system that has none, such as the image
)

// version is set at link time.
var version = "dev"

type commandLine struct {
	Dev     devCommand     `cmd:"" help:"Start a local cluster and a proxy, to try things out."`
	Proxy   proxyCommand   `cmd:"" help:"Serve a Redis Cluster at one address."`
	Import  importCommand  `cmd:"" help:"Copy a Redis into a proxy or another Redis, and follow its changes."`
	Version versionCommand `cmd:"" help:"Print the version."`

	// BITSPAN_VERSION is a name that build scripts use for a number.
	ShowVersion kong.VersionFlag `name:"version" env:"-" help:"Print the version."`
	LogLevel    slog.Level       `default:"info" help:"The least level that is logged: debug, info, warn or error."`
}

type versionCommand struct{}

func (versionCommand) Run(app *kong.Kong) error {
	_, err := fmt.Println(app.Model.Vars()["version"])
	return err
}

func main() {
	ctx, restore := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, restore) // a second signal ends the process at once

	var line commandLine
	command := kong.Parse(&line,
		kong.Name("bitspan"),
		kong.Description("Makes a Redis Cluster look like one Redis. To try it, run: bitspan dev"),
		kong.Vars{"version": "bitspan " + version},
		kong.DefaultEnvars("BITSPAN"),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.ShortUsageOnError(),
		kong.Writers(os.Stdout, withoutPasswords{os.Stderr}),
	)
	logger := slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: line.LogLevel}))
	command.FatalIfErrorf(command.Run(logger))
}
