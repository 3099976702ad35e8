package session

import (
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// Counts is what hosts have to report.
type Counts struct {
	Commands            metrics.Commands
	Links, PrivateLinks int
	// Waiting counts the clients that have a request in flight.
	Waiting int
}

// AddCounts waits for the loop to add its counts to sum. The loop keeps them in plain fields, which cost a command
// neither a lock nor an atomic operation.
func (h *Host) AddCounts(sum *Counts) {
	done := make(chan struct{})
	if h.loop.Post(func() {
		defer close(done)
		sum.Commands.Add(&h.commands)
		sum.PrivateLinks += h.engine.Sender.Links.PrivateLinks()
		for s := range h.sessions {
			sum.Waiting += min(s.inFlight, 1)
		}
		for l := range h.engine.Sender.Links.All {
			sum.Links++
			h.reportReads(l)
		}
	}) {
		<-done
	}
}

func (h *Host) reportReads(l *link.Link) {
	if l.Reads == 0 {
		return
	}
	role := "primary"
	if l.ToReplica() {
		role = "replica"
	}
	metrics.CountReads(role, h.Router.ZoneOf(l.Addr()), l.Reads)
	l.Reads = 0
}

// classOf may be called on the nil of an unknown command.
func classOf(command *planner.Command) planner.Class {
	if command == nil {
		return planner.ClassRefused
	}
	return command.Class
}
