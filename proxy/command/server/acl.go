package server

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// changeACL insists on failed nodes too: one that came back would still accept a revoked password. Its reply is the
// greatest of theirs, if they count something.
func changeACL(run *engine.Run, call *client.Call) ([]byte, error) {
	replies, err := nodes.Replies(run.Broadcast(call.Change(nodes.AllNodesStrictly)))
	if err != nil {
		return nil, err
	}
	return slices.MaxFunc(replies, func(a, b resp.Value) int { return cmp.Compare(a.Int(), b.Int()) }), nil
}

func setUser(run *engine.Run, call *client.Call) ([]byte, error) {
	if err := spareOwnUser(run, call.Args[2:3]); err != nil {
		return nil, err
	}
	return changeACL(run, call)
}

func (s *server) deleteUsers(run *engine.Run, call *client.Call) ([]byte, error) {
	users := call.Args[2:]
	if !named(users, "default") { // the nodes refuse that one, in their own words
		if err := spareOwnUser(run, users); err != nil {
			return nil, err
		}
	}
	deleted, err := changeACL(run, call)
	if err == nil {
		s.closeUsers(call, func(user string) bool { return named(users, user) })
	}
	return deleted, err
}

func (s *server) loadUsers(run *engine.Run, call *client.Call) ([]byte, error) {
	reply, err := changeACL(run, call)
	if err != nil {
		return nil, err
	}
	users, err := askAny(run, resp.RESP2, resp.Command("ACL", "USERS"))
	if err != nil {
		return nil, fmt.Errorf("the nodes have loaded their ACL files, which must keep the proxy's own user: %v", err)
	}
	left := map[string]bool{}
	for _, user := range users.Elems() {
		left[user.Text()] = true
	}
	s.closeUsers(call, func(user string) bool { return !left[user] })
	return reply, nil
}

// closeUsers closes the clients of users that are gone, as Redis does.
func (s *server) closeUsers(call *client.Call, gone func(user string) bool) {
	for _, c := range s.clients.All() {
		if gone(c.Details().User) {
			call.Close(c)
		}
	}
}

func named(users [][]byte, name string) bool {
	return slices.ContainsFunc(users, func(user []byte) bool { return string(user) == name })
}

func spareOwnUser(run *engine.Run, users [][]byte) error {
	own, err := askAny(run, resp.RESP2, resp.Command("ACL", "WHOAMI"))
	if err == nil && named(users, own.Text()) {
		return fmt.Errorf("the proxy logs in as %s, and could lock itself out; change that user on the nodes, "+
			"or give the proxy another with --cluster-user", planner.Show(own.Bytes()))
	}
	return err
}

// aclLog gives the newest entries of all nodes' logs.
func aclLog(run *engine.Run, call *client.Call) ([]byte, error) {
	logs, err := nodes.Replies(run.Broadcast(call.To(nodes.AllNodes)))
	if err != nil {
		return nil, err
	}
	if logs[0].Kind() != resp.Array { // after RESET
		return logs[0], nil
	}
	var entries []resp.Value
	for _, log := range logs {
		entries = append(entries, log.Elems()...)
	}
	slices.SortStableFunc(entries, func(a, b resp.Value) int { return cmp.Compare(age(a), age(b)) })
	count := int64(10)
	if len(call.Args) > 2 {
		count, _ = resp.ParseInt(call.Args[2]) // the nodes have accepted it
	}
	return resp.AppendElems(nil, entries[:min(max(count, 0), int64(len(entries)))]), nil
}

// age orders the entries of ACL LOG, since Redis 7.0 gives them no timestamp.
func age(entry resp.Value) float64 {
	seconds, _ := strconv.ParseFloat(entry.Field("age-seconds").Text(), 64)
	return seconds
}
