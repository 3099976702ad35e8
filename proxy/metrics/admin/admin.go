// Package admin serves the proxy's metrics and probes over HTTP. It changes
// nothing in the proxy.
package admin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

const (
	readTimeout = 10 * time.Second
	idleTimeout = 2 * time.Minute
)

// Config says what the endpoints report.
type Config struct {
	// Ready returns why the proxy should get no new clients, or nil.
	Ready func() error
	// Collectors are served along with those of Prometheus's default registry. They
	// are read first, and so may bring its counters up to date.
	Collectors []prometheus.Collector
	// Pprof adds /debug/pprof/.
	Pprof bool
}

// Serve answers on listener until ctx ends, and closes it.
func Serve(ctx context.Context, listener net.Listener, config Config) error {
	server := &http.Server{Handler: handler(config), ReadHeaderTimeout: readTimeout, IdleTimeout: idleTimeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serving --admin: %w", err)
	}
	return nil
}

func handler(config Config) http.Handler {
	own := prometheus.NewRegistry()
	own.MustRegister(config.Collectors...)

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(prometheus.Gatherers{own, prometheus.DefaultGatherer}, promhttp.HandlerOpts{}))
	mux.Handle("GET /healthz", probe(func() error { return nil }))
	mux.Handle("GET /readyz", probe(config.Ready))
	if config.Pprof {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/symbol", pprof.Symbol)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return mux
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}
