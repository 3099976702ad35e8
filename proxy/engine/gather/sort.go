package gather

import (
	"bytes"
	"cmp"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// sortTime is about the nanoseconds that sorting takes for each element.
	sortTime = 400
	// lookupsPerRound bounds the requests of one round, so that the event loop gets its turns.
	lookupsPerRound = 1024
	// lookupCost is about the memory that one looked-up key takes, beyond its bytes.
	lookupCost = 256
)

// sorting is a SORT with patterns, which read keys that it does not name.
type sorting struct {
	call       *client.Call
	key, store []byte
	// by is nil unless it has a '*'. unsorted says that a BY had none.
	by                    []byte
	unsorted, alpha, desc bool
	gets                  [][]byte
	start, count          int64
	// option is the first that needs the right to read every key, or empty.
	option string
}

func planSort(call *client.Call) txn.Plan {
	if !planner.SortsByPattern(call.Args) {
		return besideSource(storeList)(call)
	}
	s, err := parseSort(call)
	if err != nil {
		return txn.Refuse(err)
	}
	return txn.Plan{Reads: call.Args[1:2], Grows: s.by != nil || slices.ContainsFunc(s.gets, namesKeys), Allow: s.checkRights, Prepare: s.prepare}
}

func namesKeys(pattern []byte) bool { return bytes.IndexByte(pattern, '*') >= 0 }

func parseSort(call *client.Call) (*sorting, error) {
	s := &sorting{call: call, key: call.Args[1], count: -1}
	for rest := call.Args[2:]; len(rest) > 0; rest = rest[1:] {
		switch word := rest[0]; {
		case resp.Is(word, "asc"), resp.Is(word, "desc"):
			s.desc = resp.Is(word, "desc")
		case resp.Is(word, "alpha"):
			s.alpha = true
		case resp.Is(word, "limit") && len(rest) > 2:
			start, goodStart := resp.ParseInt(rest[1])
			count, goodCount := resp.ParseInt(rest[2])
			if !goodStart || !goodCount {
				return nil, client.ErrNotInteger
			}
			s.start, s.count, rest = start, count, rest[2:]
		case len(rest) == 1:
			return nil, client.ErrSyntax
		case resp.Is(word, "store") && call.Command.Write:
			s.store, rest = rest[1], rest[1:]
		case resp.Is(word, "by") && namesKeys(rest[1]):
			s.by, s.option, rest = rest[1], cmp.Or(s.option, "BY"), rest[1:]
		case resp.Is(word, "by"):
			s.unsorted, rest = true, rest[1:]
		case resp.Is(word, "get"):
			s.gets, s.option, rest = append(s.gets, rest[1]), cmp.Or(s.option, "GET"), rest[1:]
		default:
			return nil, client.ErrSyntax
		}
	}
	if s.unsorted {
		s.by = nil
	}
	return s, nil
}

func (s *sorting) prepare(a *txn.Attempt) (txn.Effect, error) {
	values, err := s.run(a)
	if err != nil {
		return txn.OwnFailure(txn.Effect{}, err)
	}
	if s.store == nil {
		reply := resp.AppendArray(nil, len(values))
		for _, value := range values {
			if value == nil {
				reply = a.Caller.Proto.AppendNull(reply)
			} else {
				reply = resp.AppendBulk(reply, value)
			}
		}
		return txn.Answer(reply), nil
	}
	if err := txn.CheckImport(a, s.call.Command, resp.CommandSize(values)); err != nil {
		return txn.Fail(err), nil
	}
	// The result goes through a temporary list, so that the keyspace event is SORT's.
	slot := slotmap.Slot(s.store)
	list := []byte(scratch.Key(slot))
	var commands []resp.Args
	for chunk := range slices.Chunk(values, lookupsPerRound) {
		commands = append(commands, resp.Command("RPUSH", list, chunk))
	}
	return storing(slot, append(commands, resp.Command("SORT", list, "BY", "nosort", "STORE", s.store)), list), nil
}

// run gives the result, with nil for a missing value. An error reply is the command's own.
func (s *sorting) run(a *txn.Attempt) ([][]byte, error) {
	elements, err := s.elements(a)
	if err != nil || len(s.gets) == 0 {
		return elements, err
	}
	columns, err := lookUp(a, s.gets, elements)
	if err != nil {
		return nil, err
	}
	values := make([][]byte, 0, len(elements)*len(columns))
	for i := range elements {
		for _, column := range columns {
			values = append(values, column[i])
		}
	}
	return values, nil
}

// checkRights applies Redis's rule, that patterns need the right to read every key.
func (s *sorting) checkRights(a *engine.Run) error {
	if s.option == "" {
		return nil
	}
	user, err := a.Do(acl.GetUser(a.Caller.Identity.Name(), resp.RESP2))
	if err != nil {
		return err
	}
	selectors := append(user.Field("selectors").Elems(), user)
	readsAll := slices.ContainsFunc(selectors, func(selector resp.Value) bool {
		patterns := strings.Fields(selector.Field("keys").Text())
		return slices.Contains(patterns, "~*") || slices.Contains(patterns, "%R~*")
	})
	if readsAll && len(selectors) > 1 { // that selector has to allow the command too
		err = a.Check(resp.Command(s.call.Args[0], scratch.Key(0)))
	}
	if refusal, _ := errors.AsType[resp.Error](err); !readsAll || refusal.Code() == "NOPERM" {
		return resp.Error("ERR " + s.option + " option of SORT denied due to insufficient ACL permissions.")
	}
	return err
}

// elements gives the key's elements, sorted and limited. The node does that unless it takes a pattern.
func (s *sorting) elements(a *txn.Attempt) ([][]byte, error) {
	command := resp.Command("SORT_RO", s.key, "BY", "nosort")
	if s.by == nil {
		if !s.unsorted {
			command = command[:2]
		} else if s.store != nil { // a set has no order to store, so Redis sorts it
			kind, err := a.Read(resp.Command("TYPE", s.key))
			if err != nil {
				return nil, err
			} else if kind[0].Text() == "set" {
				command = resp.Command("SORT_RO", s.key, "ALPHA")
			}
		}
		command = resp.Command(command, "LIMIT", s.start, s.count)
		if s.alpha {
			command = resp.Command(command, "ALPHA")
		}
		if s.desc {
			command = resp.Command(command, "DESC")
		}
	}
	result := a.Send(nodes.Request{Target: nodes.Key(s.key), Login: a.Own(), Args: command})[0]
	if err := result.Failure(); err != nil {
		return nil, err
	}
	elements := result.Reply.Strings()
	if s.by == nil {
		return elements, nil
	}
	columns, err := lookUp(a, [][]byte{s.by}, elements)
	if err != nil {
		return nil, err
	}
	err = compute(a, len(elements)*sortTime, func() (err error) {
		elements, err = s.order(elements, columns[0])
		return err
	})
	return elements, err
}

// order sorts elements by their weights, and applies the limit.
func (s *sorting) order(elements, weights [][]byte) ([][]byte, error) {
	type item struct {
		element, weight []byte
		score           float64
	}
	items := make([]item, len(elements))
	for i := range items {
		items[i] = item{element: elements[i], weight: weights[i]}
		var valid bool
		items[i].score, valid = score(weights[i])
		if !valid && !s.alpha {
			return nil, resp.Error("ERR One or more scores can't be converted into double")
		}
	}
	slices.SortStableFunc(items, func(a, b item) int {
		if s.desc {
			a, b = b, a
		}
		switch {
		case !s.alpha:
			return cmp.Or(cmp.Compare(a.score, b.score), bytes.Compare(a.element, b.element))
		case a.weight == nil && b.weight != nil:
			return -1
		case a.weight != nil && b.weight == nil:
			return 1
		default:
			return bytes.Compare(a.weight, b.weight)
		}
	})
	items = items[min(max(s.start, 0), int64(len(items))):]
	if s.count >= 0 {
		items = items[:min(s.count, int64(len(items)))]
	}
	for i := range items {
		elements[i] = items[i].element
	}
	return elements[:len(items)], nil
}

// score reads a weight with C's strtod, as Redis 7.2 does. A missing or empty one is 0.
func score(weight []byte) (_ float64, valid bool) {
	weight, _, _ = bytes.Cut(weight, []byte{0})
	if len(weight) == 0 {
		return 0, true
	}
	text := strings.ToLower(strings.TrimLeft(string(weight), " \t\n\v\f\r"))
	if strings.Contains(text, "0x") && !strings.Contains(text, "p") {
		text += "p0"
	}
	n, err := strconv.ParseFloat(text, 64)
	return n, err == nil && !math.IsNaN(n) && !strings.Contains(text, "_")
}

// lookUp gives, for each pattern, the value that it names for each element, or nil.
func lookUp(a *txn.Attempt, patterns, elements [][]byte) ([][][]byte, error) {
	var (
		columns  = make([][][]byte, len(patterns))
		commands []resp.Args
		targets  []*[]byte
		claims   []hold.Claim
	)
	for n, pattern := range patterns {
		columns[n] = make([][]byte, len(elements))
		if string(pattern) == "#" {
			copy(columns[n], elements)
		}
		prefix, suffix, found := bytes.Cut(pattern, []byte("*"))
		keySuffix, field, _ := bytes.Cut(suffix, []byte("->"))
		for i := 0; found && i < len(elements); i++ {
			if err := a.Memory.Grow(len(pattern) + len(elements[i]) + lookupCost); err != nil {
				return nil, err
			}
			command := resp.Command("GET", slices.Concat(prefix, elements[i], suffix))
			if len(field) > 0 {
				command = resp.Command("HGET", slices.Concat(prefix, elements[i], keySuffix), field)
			}
			if key := command[1]; !slotmap.Reserved(key) {
				commands, targets = append(commands, command), append(targets, &columns[n][i])
				claims = append(claims, hold.Claim{Key: key, Slot: slotmap.Slot(key), Mode: hold.Read})
			}
		}
	}
	if err := a.Claim(claims...); err != nil {
		return nil, err
	}
	for chunk := range slices.Chunk(commands, lookupsPerRound) {
		replies, err := a.Read(chunk...)
		if err != nil {
			return nil, err
		}
		for i, reply := range replies {
			if err := reply.Err(); err != nil && reply.Code() != "WRONGTYPE" {
				return nil, err
			} else if err == nil && !reply.IsNull() {
				*targets[i] = reply.Bytes()
			}
		}
		targets = targets[len(chunk):]
	}
	return columns, nil
}
