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
)

// listLife is how long a list of the functions decides which of them stay on their node. Another proxy may have replaced
// one meanwhile. Keeper.Run renews the list sooner while it is in use.
const listLife = 2 * checkInterval

// functions is what the proxy knows of the cluster's functions.
type functions struct {
	list atomic.Pointer[functionList]
	// changes counts this proxy's changes to them.
	changes atomic.Uint64
	used    atomic.Bool
	// reading is held while a list is made, so that a library is read once.
	reading sync.Mutex
}

// functionList never changes.
type functionList struct {
	// asked is when the node was asked, and changes their count by then.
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

func (f *functions) expire() { f.changes.Add(1) }

// inUse reports whether find has been called since the last time.
func (f *functions) inUse() bool { return f.used.Swap(false) }

func (k *Keeper) readFunction(ctx context.Context, name []byte) (*Code, error) {
	list, err := k.listFunctions(ctx)
	if err != nil {
		return nil, err
	}
	if code := list.byName[strings.ToLower(string(name))]; code != nil {
		return code, nil
	}
	return &Code{failure: errNoFunction}, nil
}

func (k *Keeper) listFunctions(ctx context.Context) (*functionList, error) {
	f := &k.functions
	list := &functionList{asked: time.Now(), changes: f.changes.Load(), byName: map[string]*Code{}}
	replies, err := k.cluster.Ask(ctx, nodes.To(nodes.AnyNode), resp.Command("FUNCTION", "LIST", "WITHCODE"))
	if err != nil {
		return nil, err
	}
	if err := replies[0].Err(); err != nil {
		return nil, err
	}
	f.reading.Lock()
	defer f.reading.Unlock()
	before := f.list.Load()
	for _, library := range replies[0].Elems() {
		k.readLibrary(ctx, library, before, list)
	}
	if before == nil || !list.asked.Before(before.asked) {
		f.list.Store(list)
	}
	return list, nil
}

// readLibrary adds the functions of one library, as FUNCTION LIST gives it.
func (k *Keeper) readLibrary(ctx context.Context, listed resp.Value, before, list *functionList) {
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
	library, err := k.runtime().Load(ctx, string(source))
	for _, name := range names {
		code := newCode(name, source, nil, cmp.Or[error](err, errNoFunction))
		if err == nil && library.Function(name) != nil {
			code = newCode(name, source, library.Function(name), nil)
			code.compiled.Store(library.Function(name))
		}
		code.library, list.byName[name] = listed.Field("library_name").Text(), code
	}
}
