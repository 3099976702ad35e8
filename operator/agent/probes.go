package agent

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/operator/node"
	"github.com/bitspan/bitspan/operator/nodemetrics"
)

// The paths of the probes.
const (
	LivePath  = "/healthz"
	ReadyPath = "/readyz"
)

func (a *agent) handler() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+node.ReportPath, a.serveReport)
	mux.Handle("GET "+LivePath, probe(a.checkLive))
	mux.Handle("GET "+ReadyPath, probe(a.checkReady))
	mux.Handle("GET /metrics", nodemetrics.Handler(a.local, a.DataDir))
	return mux
}

func probe(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := check(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	}
}

func (a *agent) serveReport(w http.ResponseWriter, _ *http.Request) {
	a.mu.Lock()
	report := a.report
	a.mu.Unlock()
	// A new server makes its ID as it starts. A report without that would say that the node is gone.
	if report.ID == "" && report.Gate == "" {
		saved, err := a.readTable(tableFile)
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		report.ID = saved.id
	}
	report.Volume = a.measureVolume()
	_ = json.NewEncoder(w).Encode(report) // the caller has gone
}

// checkLive passes while the start is held, and on any reply: loading or a long script is no reason to kill.
func (a *agent) checkLive(ctx context.Context) error {
	a.mu.Lock()
	started := a.started
	a.mu.Unlock()
	if !started {
		return nil
	}
	err := a.local.Ping(ctx).Err()
	if _, replied := errors.AsType[redis.Error](err); replied {
		return nil
	}
	return err
}

// checkReady passes for a node that could stand in for its shard. The disruption budget counts on that.
func (a *agent) checkReady(ctx context.Context) error {
	_, state, err := node.Read(ctx, a.local)
	switch {
	case err != nil:
		return err
	case state.PrimaryID != "" && !state.Synced:
		return errors.New("this replica is not synced")
	case state.PrimaryID == "" && len(state.Slots) == 0:
		return errors.New("this node has no slot and follows no primary")
	}
	return nil
}
