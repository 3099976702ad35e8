package session

import (
	"errors"
	"fmt"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// checkDatabase notes a SELECT, and keeps a client whose SELECT only bitspan has refused away from
// the data of the database that it is still in. Clients send SELECT along with their first commands, and some ignore its error.
func (s *Session) checkDatabase(command *planner.Command, route planner.Route, args resp.Args) error {
	selects := command.Verb == planner.VerbSelect
	if selects {
		switch n, refusal := client.ParseDatabase(args[1], s.host.Nodes.Limits().Databases); {
		case refusal != nil && n <= 0: // one Redis refuses these too, and stays where it is
			return nil // the handler answers with the refusal
		case n > 0 && s.host.Nodes.Limits().Databases == 1:
			s.refusedSelect = fmt.Sprintf("SELECT %d was refused: this cluster has only database 0; set the client to database 0, or send SELECT 0", n)
			return resp.Error(fmt.Sprintf("ERR DB index is out of range: bitspan does not run SELECT %d, because this cluster has only database 0; "+
				"use database 0, or Valkey 9 with cluster-databases", n))
		case s.tx != nil && refusal == nil && n != s.client.Login.DB:
			s.refusedSelect = fmt.Sprintf("SELECT %d inside a transaction was refused; send SELECT", n)
			return errors.New("bitspan does not change the database inside a transaction; send SELECT before MULTI")
		case s.tx == nil: // a queued one may never run
			s.refusedSelect = ""
		}
	}
	if s.refusedSelect == "" || !selects && !usesDatabase(command, route) {
		return nil
	}
	return fmt.Errorf("%s did not run, because this connection's %s outside a transaction", command.Title(), s.refusedSelect)
}

// usesDatabase reports whether a command may read or change keys. Channels belong to no database.
func usesDatabase(command *planner.Command, route planner.Route) bool {
	return command.Class != planner.ClassPubSub && len(route.Keys) > 0 || command.Script || command.AllKeys
}

// selectDatabase is the handler of a SELECT that checkDatabase has let through.
func selectDatabase(run *engine.Run, call *client.Call) ([]byte, error) {
	c := call.Client
	n, refusal := client.ParseDatabase(call.Args[1], run.Limits().Databases)
	switch {
	case refusal != nil:
		return nil, refusal
	case n == c.Login.DB:
		return resp.OK, nil
	}
	if err := run.Check(call.Args); err != nil {
		c.Quit = nodes.NotRun(err) // the commands behind it would run in the wrong database
		return nil, err
	}
	c.Login.DB = n
	c.Update(func(d *client.Details) { d.DB = n })
	return resp.OK, nil
}
