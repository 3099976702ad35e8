// Package session serves clients from an event loop. It forwards what it can over shared links, keeps each client's
// commands and replies in order, and has the engine run every other command. It never blocks its loop.
//
// A command is framed (input.go), interpreted (interpret.go), queued as a request (request.go), sent when the order
// allows (dispatch.go), sent again if a node turned it down (recovery.go), and answered (reply.go).
package session

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/command/blocking"
	"github.com/bitspan/bitspan/proxy/command/scripts"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/metrics/activity"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/proxy/nodes/replicas"
)

const sessionCheckInterval = 500 * time.Millisecond

// Config is what all sessions share.
type Config struct {
	Nodes *nodes.Cluster
	Holds *hold.Manager
	// Loops is the number of hosts.
	Loops      int
	Router     *replicas.Router
	Memory     *memory.Budget
	Clients    *client.Registry
	Activity   *activity.Log
	MaxClients int
	Logger     *slog.Logger

	// Table gives the command table, or nil while it is not known.
	Table func() *planner.Table
	// Admit waits for the table, and logs in a client that has sent no AUTH, if Redis allows that.
	Admit func(*engine.Run, *client.Client) error
	// Run runs every command that a session does not.
	Run engine.Handler
	// Scripts is told of each command that runs a script, and says where that runs.
	Scripts *scripts.Store
	// Waiters is the commands that are blocked.
	Waiters *blocking.Waiters
}

// Host is one event loop, with its sessions and its shared links. Its exported methods are for other goroutines.
type Host struct {
	Config
	ctx      context.Context
	loop     *reactor.Loop
	engine   *engine.Engine
	sessions map[*Session]struct{}
	// helpers are the goroutines that work for sessions.
	helpers sync.WaitGroup

	// spare is a list of the requests that have ended since the last check.
	spare *request

	// Scratch space for one command at a time.
	keys     [][]byte
	reframer resp.Framer

	commands metrics.Commands
	activity *activity.Recorder
}

// NewHost makes a host that runs until ctx ends.
func NewHost(ctx context.Context, config Config) (*Host, error) {
	loop, err := reactor.New()
	if err != nil {
		return nil, err
	}
	h := &Host{Config: config, ctx: ctx, loop: loop, sessions: map[*Session]struct{}{}, activity: config.Activity.NewRecorder(loop)}
	sender := config.Nodes.NewSender(ctx, loop, config.Loops, link.Events{Ended: h.linkEnded, Unpinned: h.recheckLogin})
	h.engine = engine.New(ctx, sender, config.Holds.Gate(loop), config.Memory)
	return h, nil
}

// Engine is the host's. Only its loop may use it, but for RunPlan.
func (h *Host) Engine() *engine.Engine { return h.engine }

// Serve turns the loop. When the host's context ends it closes every client, and waits for their handlers.
func (h *Host) Serve() error {
	defer h.helpers.Wait()
	defer h.engine.Close()
	defer context.AfterFunc(h.ctx, func() { h.loop.Post(h.stop) })()
	h.loop.Every(sessionCheckInterval, h.checkSessions)
	return h.loop.Run()
}

func (h *Host) checkSessions() {
	tight := h.Memory.Tight()
	for s := range h.sessions {
		s.closeIfStuck(tight)
	}
	h.spare = nil
	// They point into the last command, which may be huge.
	h.keys = nil
	h.reframer.Release()
}

func (h *Host) stop() {
	for s := range h.sessions {
		s.close()
	}
	h.loop.Stop()
}

func (h *Host) linkEnded(l *link.Link, broken bool) {
	h.reportReads(l)
	// Even if no read was lost: the replica may come back with older data than it was sampled with.
	if broken && l.ToReplica() {
		h.Router.ReplicaFailed(l.Addr())
	}
}

// Adopt starts a session for a new client.
func (h *Host) Adopt(socket *reactor.Socket, addr, localAddr string) {
	if !h.loop.Post(func() { h.start(socket, addr, localAddr) }) {
		socket.Close()
	}
}

// Drain closes each client between two commands, at instants that are spread over the given time so that they do not
// all reconnect at once. One that is never idle is then given no further command.
func (h *Host) Drain(over time.Duration) {
	h.loop.Post(func() {
		turn, step := time.Duration(0), over/time.Duration(len(h.sessions)+1)
		for s := range h.sessions {
			h.loop.After(turn, s.leave)
			turn += step
		}
		h.loop.After(over, func() {
			for s := range h.sessions {
				s.leave()
				s.closing = true
			}
		})
	})
}
