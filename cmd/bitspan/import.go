package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/bitspan/bitspan/importer"
	"github.com/bitspan/bitspan/proxy/config/certificates"
)

type importCommand struct {
	From     string        `group:"The source:" required:"" placeholder:"URL" help:"A Redis or Valkey, or a node of a cluster: redis://[USER@]HOST[:PORT][/DB], or rediss:// for TLS. Without /DB, every database is copied."`
	FromSide endpointFlags `group:"The source:" embed:"" prefix:"from-" set:"side=FROM"`
	To       string        `group:"The target:" required:"" placeholder:"URL" help:"A proxy, or any Redis, in the same form."`
	ToSide   endpointFlags `group:"The target:" embed:"" prefix:"to-" set:"side=TO"`

	Follow    bool          `help:"After the copy, keep up with the source's changes until Ctrl-C."`
	Verify    bool          `help:"Only compare both sides. With --follow, compare them when that has finished."`
	Replace   bool          `help:"Accept a target that has keys: overwrite them, and DELETE those that the source lacks."`
	Rate      int           `placeholder:"KEYS" help:"The most keys to read in a second."`
	Bandwidth byteSize      `placeholder:"50MB" help:"The most bytes of values to read in a second, on average."`
	Progress  time.Duration `default:"5s" help:"How often progress is shown."`
	Timeout   time.Duration `default:"1m" help:"How long a connection may be silent before it is made anew."`
	RetryFor  time.Duration `default:"5m" help:"How long a server may keep failing before the import gives up."`
}

// endpointFlags say how to log in to one side.
type endpointFlags struct {
	PasswordFile string `placeholder:"FILE" help:"A file with the password. Or set BITSPAN_${side}_PASSWORD."`
	CAFile       string `placeholder:"FILE" name:"ca-file" help:"Trust this authority in place of the system's. This and the next three flags imply TLS."`
	CertFile     string `placeholder:"FILE" help:"Show this certificate."`
	KeyFile      string `placeholder:"FILE" help:"The certificate's key."`
	ServerName   string `placeholder:"NAME" help:"Verify certificates for this name, and not for the host."`
}

var errStopped = errors.New("stopped by a signal")

func (c *importCommand) Run(signalled context.Context, logger *slog.Logger) error {
	config, err := c.config(logger)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancelCause(context.Background())
	defer stop(nil)
	if c.Follow {
		// Only Ctrl-C means a cut-over. After SIGTERM, as from a node's drain, the import is to be run again.
		finish := make(chan struct{})
		config.Finish = finish
		signals := make(chan os.Signal, 1)
		signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
		go func() {
			if <-signals == os.Interrupt {
				fmt.Println("finishing; Ctrl-C again stops at once")
				close(finish)
				<-signals
			}
			signal.Stop(signals)
			stop(errStopped)
		}()
	} else {
		context.AfterFunc(signalled, func() { stop(errStopped) })
	}
	if c.Follow || !c.Verify {
		if err := importer.Import(ctx, config); err != nil {
			return err
		}
	}
	if c.Verify {
		return importer.Verify(ctx, config)
	}
	return nil
}

func (c *importCommand) config(logger *slog.Logger) (config importer.Config, err error) {
	switch {
	case c.Rate < 0 || c.Progress <= 0 || c.Timeout <= 0 || c.RetryFor < 0:
		return config, errors.New("--rate, --progress, --timeout and --retry-for must be above zero")
	case c.Verify && c.Replace && !c.Follow:
		return config, errors.New("--verify only compares, so it takes no --replace. Import first, and then verify")
	}
	config = importer.Config{
		Replace: c.Replace, KeysPerSecond: c.Rate, BytesPerSecond: int(c.Bandwidth),
		Timeout: c.Timeout, RetryFor: c.RetryFor, Out: os.Stdout, ProgressInterval: c.Progress,
	}
	if config.From, err = c.FromSide.endpoint("from", c.From, logger); err != nil {
		return config, err
	}
	if config.To, err = c.ToSide.endpoint("to", c.To, logger); err != nil {
		return config, err
	}
	if config.From.DB == importer.AllDatabases && config.To.DB > 0 {
		return config, errors.New("--to names a database, so --from must name one too, as in redis://HOST/0")
	}
	return config, nil
}

func (f endpointFlags) endpoint(side, text string, logger *slog.Logger) (endpoint importer.Endpoint, err error) {
	address, db, ok := parseDatabaseURL(text)
	if !ok { // the text is not repeated, as it may hold a password
		return endpoint, fmt.Errorf("--%s is not redis://[USER@]HOST[:PORT][/DB], or the same with rediss://. Give a password with --%[1]s-password-file", side)
	}
	inURL, _ := address.User.Password()
	endpoint = importer.Endpoint{
		Addr: hostPort(address), DB: db,
		User: address.User.Username(), Password: cmp.Or(os.Getenv("BITSPAN_"+strings.ToUpper(side)+"_PASSWORD"), inURL),
	}
	if f.PasswordFile != "" {
		if endpoint.Password, err = readPassword(f.PasswordFile, "--"+side+"-password-file"); err != nil {
			return endpoint, err
		}
		if endpoint.Password == "" {
			return endpoint, fmt.Errorf("--%s-password-file: the file holds no password", side)
		}
	}
	files := certificates.Files{Cert: f.CertFile, Key: f.KeyFile, CA: f.CAFile}
	if endpoint.TLS, err = clientTLS(address.Scheme == "rediss", files, f.ServerName, logger); err != nil {
		return endpoint, fmt.Errorf("TLS for --%s: %w", side, err)
	}
	return endpoint, nil
}

// parseDatabaseURL reads a seed that may end in a database's number.
func parseDatabaseURL(text string) (address *url.URL, db int, ok bool) {
	text, db = strings.TrimSpace(text), importer.AllDatabases
	if slash := strings.LastIndexByte(text, '/'); slash >= 0 {
		if n, err := strconv.ParseUint(text[slash+1:], 10, 31); err == nil {
			text, db = text[:slash], int(n)
		}
	}
	// A # in a password would make what comes before it the host and port.
	address, ok = parseSeed(text)
	return address, db, ok && address.Fragment == "" && (address.Path == "" || address.Path == "/")
}
