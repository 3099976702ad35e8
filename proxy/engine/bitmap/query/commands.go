package query

import (
	"fmt"
	"strconv"

	"github.com/bitspan/bitspan/internal/bitmap"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/client"
)

// Retention is BITSPAN.RETENTION. Its first source and fold are the cohort, which is held. Each other source streams
// past that, so its second fold keeps them apart.
type Retention struct {
	Query
	// Order gives the source of each element of the reply.
	Order []int
}

// PlanRetention plans the arguments of BITSPAN.RETENTION.
func PlanRetention(args resp.Args) *Retention {
	p := new(Retention)
	p.makeRoom(len(args) - 1)
	var days []Term
	for _, key := range args[1:] {
		source := p.add(key)
		p.Order = append(p.Order, source)
		if source > 0 {
			days = append(days, Term{Source: source})
		}
	}
	p.fold(union, []Term{{}})
	p.fold(bitmap.Kind{}, days)
	return p
}

const (
	// defaultPage is the number of offsets that BITSPAN.SCAN returns without COUNT.
	defaultPage = 1000
	// maxPage is the most that it returns, whatever COUNT says.
	maxPage = 100_000
	// pastAnyBitmap keeps a made-up cursor from overflowing.
	pastAnyBitmap = 1 << 60
)

// Page says which set bits a scan gives.
type Page struct {
	// From is the cursor: the first offset not yet looked at.
	From  int64
	Count int
	// IDs, if not nil, names the dictionary whose members are given in place of offsets.
	IDs []byte
}

func (p *Page) setCursor(arg []byte) error {
	cursor, err := strconv.ParseUint(string(arg), 10, 64)
	if err != nil {
		return resp.Error("ERR invalid cursor")
	}
	p.From = int64(min(cursor, pastAnyBitmap))
	return nil
}

func (p *Page) setCount(arg []byte) error {
	count, err := strconv.ParseInt(string(arg), 10, 64)
	if err != nil {
		return client.ErrNotInteger
	}
	if count < 1 {
		return client.ErrSyntax
	}
	p.Count = int(min(count, maxPage))
	return nil
}

// setIDs keeps an empty name from being taken for none.
func (p *Page) setIDs(arg []byte) { p.IDs = append([]byte{}, arg...) }

// KeyScan is BITSPAN.SCAN. It has one source, and no fold.
type KeyScan struct {
	Query
	Page Page
}

// PlanScan plans the arguments of BITSPAN.SCAN, or refuses them as SCAN would.
func PlanScan(args resp.Args) (*KeyScan, error) {
	p := &KeyScan{Page: Page{Count: defaultPage}}
	p.add(args[1])
	err := p.Page.setCursor(args[2])
	for options := args[3:]; len(options) > 0 && err == nil; options = options[2:] {
		switch {
		case len(options) < 2:
			return nil, client.ErrSyntax
		case resp.Is(options[0], "count"):
			err = p.Page.setCount(options[1])
		case resp.Is(options[0], "ids"):
			p.Page.setIDs(options[1])
		default:
			err = client.ErrSyntax
		}
	}
	return p, err
}

// maxActions bounds one BITSPAN.QUERY.
const maxActions = 256

// PlanQuery plans the arguments of BITSPAN.QUERY.
func PlanQuery(args resp.Args) (*Query, error) {
	count, refusal := planner.QueryKeys(args)
	if refusal != "" {
		return nil, resp.Error(refusal)
	}
	q, keys, rest := new(Query), args[2:2+count], args[2+count:]
	q.makeRoom(len(keys))
	p := parser{sources: make([]int, len(keys))}
	for i, key := range keys {
		p.sources[i] = q.add(key)
	}
	for len(rest) > 0 || len(q.Actions) == 0 {
		if len(q.Actions) == maxActions {
			return nil, resp.Error(fmt.Sprintf("ERR a query can have at most %d actions", maxActions))
		}
		action, text, used, err := readAction(rest)
		if err == nil {
			action.Expr, err = p.parse(text, len(q.Actions)+1)
		}
		if err != nil {
			return nil, err
		}
		action.Expr = q.reduce(action.Expr)
		q.Actions, rest = append(q.Actions, action), rest[used:]
	}
	return q, nil
}

// readAction reads the action that args begin with, except for its expression.
func readAction(args resp.Args) (a Action, expression []byte, used int, err error) {
	switch {
	case len(args) >= 2 && resp.Is(args[0], "count"):
		return Action{Verb: Count}, args[1], 2, nil
	case len(args) >= 3 && resp.Is(args[0], "store"):
		return Action{Verb: Store, Destination: args[1]}, args[2], 3, nil
	case len(args) < 4 || !resp.Is(args[0], "scan"):
		return a, nil, 0, client.ErrSyntax + ": after its keys a query has COUNT expression, STORE destination expression, or SCAN expression cursor count [IDS ids]"
	}
	a.Verb, used = Scan, 4
	if len(args) >= 6 && resp.Is(args[4], "ids") {
		a.Page.setIDs(args[5])
		used = 6
	}
	if err = a.Page.setCursor(args[2]); err == nil {
		err = a.Page.setCount(args[3])
	}
	return a, args[1], used, err
}
