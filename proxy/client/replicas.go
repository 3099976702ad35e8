package client

import "github.com/bitspan/bitspan/planner"

// BarsReplicas says why only a primary may serve this command of the client, whatever the policy. It is empty if a
// replica may. kind is that of the command's route.
func (c *Client) BarsReplicas(command *planner.Command, kind planner.Kind) string {
	switch {
	case !command.ReadOnly:
		return "the command may write"
	case command.PrimaryOnly:
		return "the command depends on the primary's own state"
	case kind == planner.Planned && !command.IsOwn():
		return "plans and blocking commands read from primaries"
	case c.Watch != nil:
		return "WATCH would not notice that a stale value was read"
	case c.Tracking.Mode != TrackingOff:
		return "a stale value in the client's cache would never be invalidated"
	default:
		return ""
	}
}
