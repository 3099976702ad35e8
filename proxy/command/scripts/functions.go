package scripts

import (
	"bytes"
	"cmp"
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/peers"
)

// listLife is how long a list of the functions decides which of them stay on their node. One may have been replaced
// meanwhile without a notice. Store.Run renews the list sooner while it is in use.
const listLife = 2 * checkInterval

// functions is what the proxy knows of the cluster's functions.
type functions struct {
	list atomic.Pointer[functionList]
	// notices tell every proxy that a change begins (true) or has ended, and changes counts them.
	notices *peers.Topic[bool, bool]
	changes atomic.Uint64
	// changingUntil is the time, in Unix nanoseconds, up to which no list is made because a change is under way.
	changingUntil atomic.Int64
	// used says that find has been called since Run last renewed the list.
	used atomic.Bool
	// listing is held while a list is made, so that a library is read once.
	listing sync.Mutex
}

// functionList never changes.
type functionList struct {
	// asked is when the node was asked, and changes is how many notices had come by then.
	asked   time.Time
	changes uint64
	// byName has the names in lower case.
	byName map[string]*Code
}

// find gives nil unless a list that is still good has the function.
func (f *functions) find(name []byte, now time.Time) *Code {
	if !f.used.Load() {
		f.used.Store(true)
	}
	list := f.list.Load()
	if list == nil || list.changes != f.changes.Load() || now.Sub(list.asked) > listLife {
		return nil
	}
	if code := list.byName[string(name)]; code != nil {
		return code
	}
	return list.byName[strings.ToLower(string(name))]
}

// announce tells every proxy that a change begins or has ended. If one may have missed the end, it waits until that one's
// list is too old to be used.
func (f *functions) announce(ctx context.Context, begins bool) {
	ctx, cancel := context.WithTimeout(ctx, listLife)
	defer cancel()
	if _, err := f.notices.AskAll(ctx, begins); err != nil && !begins {
		<-ctx.Done()
	}
}

func (f *functions) notice(_ context.Context, begins bool) (taken bool, err error) {
	var until int64
	if begins {
		until = time.Now().Add(listLife).UnixNano()
	}
	f.changingUntil.Store(until)
	f.changes.Add(1)
	return true, nil
}

// newList waits for a change to end, since the nodes may differ until then.
func (f *functions) newList(ctx context.Context) (*functionList, error) {
	for {
		// The count is read first, so that a change which begins just now voids the list.
		if changes, now := f.changes.Load(), time.Now(); now.UnixNano() >= f.changingUntil.Load() {
			return &functionList{asked: now, changes: changes, byName: map[string]*Code{}}, nil
		}
		if err := nodes.Pause(ctx); err != nil {
			return nil, err
		}
	}
}

func (s *Store) readFunction(ctx context.Context, name []byte) (*Code, error) {
	list, err := s.listFunctions(ctx)
	if err == nil && list.changes != s.functions.changes.Load() {
		list, err = s.listFunctions(ctx) // once more only, so that a run of changes starves no call
	}
	if err != nil {
		return nil, err
	}
	return cmp.Or(list.byName[strings.ToLower(string(name))], noFunction), nil
}

func (s *Store) listFunctions(ctx context.Context) (*functionList, error) {
	f := &s.functions
	list, err := f.newList(ctx)
	if err != nil {
		return nil, err
	}
	libraries, err := s.ask(ctx, nodes.To(nodes.AnyNode), resp.Command("FUNCTION", "LIST", "WITHCODE"))
	if err != nil {
		return nil, err
	}
	f.listing.Lock()
	defer f.listing.Unlock()
	before := f.list.Load()
	for _, library := range libraries.Elems() {
		s.readLibrary(ctx, library, before, list)
	}
	if before == nil || !list.asked.Before(before.asked) {
		f.list.Store(list)
	}
	return list, nil
}

// readLibrary adds the functions of one library, as FUNCTION LIST gives it.
func (s *Store) readLibrary(ctx context.Context, listed resp.Value, before, list *functionList) {
	source := listed.Field("library_code").Bytes()
	var names []string
	for _, function := range listed.Field("functions").Elems() {
		names = append(names, strings.ToLower(function.Field("name").Text()))
	}
	if before != nil && len(names) > 0 && before.byName[names[0]] != nil && bytes.Equal(before.byName[names[0]].source, source) {
		for _, name := range names {
			list.byName[name] = before.byName[name]
		}
		return
	}
	source = bytes.Clone(source)
	library, err := s.lua().Load(ctx, string(source))
	for _, name := range names {
		code := newCode(name, source, library[name], cmp.Or(err, noFunction.failure))
		code.compiled.Store(library[name])
		code.library, list.byName[name] = listed.Field("library_name").Text(), code
	}
}
