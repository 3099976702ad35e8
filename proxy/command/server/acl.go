package server

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// everyNode insists on failed nodes too: one that came back would still accept a revoked password.
func (s *server) everyNode(run *engine.Run, call *client.Call) (nodes.Answers, error) {
	return run.Broadcast(call.Change(nodes.AllNodesStrictly))
}

func (s *server) changeACL(run *engine.Run, call *client.Call) ([]byte, error) {
	return nodes.Agreed(s.everyNode(run, call))
}

func (s *server) setUser(run *engine.Run, call *client.Call) ([]byte, error) {
	if err := s.spareOwnUser(run, call.Args[2:3]); err != nil {
		return nil, err
	}
	return s.changeACL(run, call)
}

func (s *server) deleteUsers(run *engine.Run, call *client.Call) ([]byte, error) {
	users := call.Args[2:]
	if !named(users, "default") { // the nodes refuse that one, in their own words
		if err := s.spareOwnUser(run, users); err != nil {
			return nil, err
		}
	}
	answers, err := s.everyNode(run, call)
	if _, err := nodes.Agreed(answers, err); err != nil {
		return nil, err
	}
	s.closeUsers(call, func(user string) bool { return named(users, user) })
	var deleted int64
	for _, answer := range answers {
		deleted = max(deleted, answer.Replies[0].Int())
	}
	return resp.AppendInt(nil, deleted), nil
}

func (s *server) loadUsers(run *engine.Run, call *client.Call) ([]byte, error) {
	reply, err := s.changeACL(run, call)
	if err != nil {
		return nil, err
	}
	users, err := s.askAny(run, resp.RESP2, resp.Command("ACL", "USERS"))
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

func (s *server) spareOwnUser(run *engine.Run, users [][]byte) error {
	own, err := s.askAny(run, resp.RESP2, resp.Command("ACL", "WHOAMI"))
	if err == nil && named(users, own.Text()) {
		return fmt.Errorf("the proxy logs in as %s, and could lock itself out; change that user on the nodes, "+
			"or give the proxy another with --cluster-user", planner.Show(own.Bytes()))
	}
	return err
}

func (s *server) aclLog(run *engine.Run, call *client.Call) ([]byte, error) {
	answers, err := run.Broadcast(call.To(nodes.AllNodes))
	reply, err := nodes.Agreed(answers, err)
	if err != nil || resp.Value(reply).Kind() != resp.Array {
		return reply, err
	}
	var entries []resp.Value
	for _, answer := range answers {
		entries = append(entries, answer.Replies[0].Elems()...)
	}
	return newest(entries, call, func(entry resp.Value) float64 {
		age, _ := strconv.ParseFloat(entry.Field("age-seconds").Text(), 64) // Redis 7.0 gives no timestamp
		return -age
	}), nil
}
