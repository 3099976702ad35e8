package session

import (
	"fmt"
	"math"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
)

// checkDatabase notes a SELECT, and keeps a client that has asked for another database away from the data of database 0.
// Clients send SELECT along with their first commands, and some ignore its error.
func (s *Session) checkDatabase(command *planner.Command, route planner.Route, args resp.Args) error {
	selects := command.Verb == planner.VerbSelect
	if selects {
		switch n, valid := resp.ParseInt(args[1]); {
		case !valid || n < 0 || n > math.MaxInt32: // one Redis refuses these too, and stays where it is
			return nil
		case n > 0:
			s.database = n
			return resp.Error(fmt.Sprintf("ERR DB index is out of range: bitspan does not run SELECT %d, "+
				"because a cluster has only database 0", n))
		case s.tx == nil: // a queued one may never run
			s.database = 0
		}
	}
	if s.database == 0 || !selects && !usesDatabase(command, route) {
		return nil
	}
	return fmt.Errorf("%s did not run, because this connection's SELECT %d was refused: a cluster has only database 0; "+
		"set the client to database 0, or send SELECT 0 outside a transaction", command.Title(), s.database)
}

// usesDatabase reports whether a command may read or change keys. Channels belong to no database.
func usesDatabase(command *planner.Command, route planner.Route) bool {
	return command.Class != planner.ClassPubSub && len(route.Keys) > 0 || command.Script || command.AllKeys
}

// selectDatabase answers a SELECT that checkDatabase has let through.
func selectDatabase(number []byte) []byte {
	switch n, valid := resp.ParseInt(number); {
	case !valid:
		return resp.AppendError(nil, resp.Error("ERR value is not an integer or out of range"))
	case n < math.MinInt32 || n > math.MaxInt32:
		return resp.AppendError(nil, resp.Error("ERR value is out of range, value must between -2147483648 and 2147483647"))
	case n != 0:
		return resp.AppendError(nil, resp.Error("ERR DB index is out of range"))
	default:
		return resp.OK
	}
}
