// Package scripts makes scripts and functions hold on every shard and in every proxy, also in one that joins later, and
// decides which of them stay on their node (place.go). It never runs one itself.
package scripts

import (
	"bytes"
	"context"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"log/slog"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/engine/lua"
	"github.com/bitspan/bitspan/proxy/engine/script"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const (
	// maxSeen is twice what Redis keeps of the scripts that it has only seen in EVAL.
	maxSeen = 1000
	// A script that is forgotten for lack of room gives NOSCRIPT on a new node, as it would on a restarted Redis.
	maxCacheBytes  = 8 << 20
	scriptOverhead = 160
	// smallScript is the size up to which a script is read on the event loop, at once.
	smallScript = 512
)

// digest is a script's SHA-1, in lower case.
type digest [2 * sha1.Size]byte

func digestOf(body []byte) (d digest) {
	sum := sha1.Sum(body)
	hex.Encode(d[:], sum[:])
	return d
}

// parseDigest takes either case, as a node does. A name of another length gives a digest that no script has.
func parseDigest(name []byte) (d digest) {
	if len(name) != len(d) {
		return d
	}
	for i, digit := range name {
		d[i] = digit
		if 'A' <= digit && digit <= 'F' {
			d[i] += 'a' - 'A'
		}
	}
	return d
}

// cached is a script that the proxy has the body of. Its sha, body and atomic fields may be read without the store's lock.
type cached struct {
	sha    digest
	body   []byte
	code   atomic.Pointer[Code]
	origin atomic.Pointer[origin]
	// partial says that an EVAL has brought it since it was last loaded everywhere, so some shard may lack it.
	partial atomic.Bool

	in *cache
	// wanted says that it has been asked for by its SHA-1 while it was only seen, and waits for checkWanted.
	wanted bool
	// queued says that Run has yet to load it on every primary. serial orders the scripts by when they were last queued.
	queued bool
	serial uint64
}

// origin is the last EVAL that brought a script. The ACL may have refused it.
type origin struct {
	caller  link.Identity
	command string
}

// cache holds at most so many scripts, and at most maxCacheBytes.
type cache struct {
	scripts     map[digest]*cached
	most, bytes int
}

func (c *cached) size() int { return len(c.body) + scriptOverhead }

// Store remembers scripts, and loads them where they are missing. Any goroutine may use it.
type Store struct {
	cluster *nodes.Cluster
	catalog Catalog
	logger  *slog.Logger
	// wake has Run start its next round.
	wake      chan struct{}
	runtime   atomic.Pointer[lua.Runtime]
	functions functions
	runner    script.Runner
	// loggedAt is when a script was last logged as slow, in Unix nanoseconds.
	loggedAt atomic.Int64

	// loading is held while Run loads anything, so that it cannot undo a flush.
	loading sync.Mutex

	mu sync.Mutex
	// seen holds the scripts that only EVAL has brought. They are not loaded anywhere, because a node never evicts a
	// loaded script, and some programs make a new one for each call. kept holds those that belong on every node.
	seen, kept cache
	serial     uint64
	// index has the scripts of both, for those who take no lock.
	index sync.Map
}

// New makes a Store, which needs Run.
func New(c *nodes.Cluster, catalog Catalog, budget *memory.Budget, logger *slog.Logger) *Store {
	s := &Store{
		cluster: c, catalog: catalog, logger: logger, wake: make(chan struct{}, 1),
		seen: cache{scripts: map[digest]*cached{}, most: maxSeen}, kept: cache{scripts: map[digest]*cached{}, most: math.MaxInt},
	}
	// A script may have that much in its values, again in its replies, and then leaves garbage.
	s.runner.Memory = int(min(lua.DefaultMemory, budget.Share()/4))
	s.runner.Compile, s.runner.Logger = s.compileCall, logger
	return s
}

// Find is told of every command that runs a script. It does not block, and takes no lock for a script that is in use. It
// gives what is known of the script, or nil if that takes a Read.
//
// On one Redis an EVAL makes its script known for all keys. So, until every shard has the script, Find also gives an EVAL
// to run in the place of an EVALSHA.
func (s *Store) Find(caller link.Identity, command *planner.Command, args resp.Args, now time.Time) (code *Code, substitute resp.Args) {
	var entry *cached
	switch command.Takes {
	case planner.TakesFunction:
		return s.functions.find(args[1], now), nil
	case planner.TakesSource:
		sha, from := digestOf(args[1]), origin{caller, command.Name}
		entry = s.lookup(sha)
		if entry == nil || !entry.partial.Load() || *entry.origin.Load() != from {
			entry = s.see(sha, args[1], from)
		}
	default:
		entry = s.lookup(parseDigest(args[1]))
		if entry != nil && entry.partial.Load() {
			s.want(entry.sha)
			substitute = append(resp.Args{[]byte(strings.Replace(command.Name, "sha", "", 1)), entry.body}, args[2:]...)
		}
	}
	switch {
	case entry == nil:
		return nil, nil
	case len(entry.body) <= smallScript:
		return s.codeOf(entry), substitute
	default:
		return entry.code.Load(), substitute
	}
}

func (s *Store) lookup(sha digest) *cached {
	found, _ := s.index.Load(sha)
	entry, _ := found.(*cached)
	return entry
}

// see notes an EVAL. It gives nil for a script that is too large to remember.
func (s *Store) see(sha digest, body []byte, from origin) *cached {
	if len(body) >= maxCacheBytes {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	entry := s.lookup(sha)
	if entry == nil {
		entry = &cached{sha: sha, body: bytes.Clone(body)}
		defer s.put(entry, &s.seen) // only with its origin may others find it
	}
	entry.origin.Store(&from)
	entry.partial.Store(true) // even a kept one may have been flushed through another proxy
	return entry
}

// remember notes a script that every primary has.
func (s *Store) remember(body []byte) *cached {
	sha := digestOf(body)
	s.mu.Lock()
	defer s.mu.Unlock()
	entry := s.lookup(sha)
	if entry == nil {
		entry = &cached{sha: sha, body: bytes.Clone(body)}
	}
	entry.partial.Store(false)
	s.keep(entry)
	return entry
}

// want has a script that some shard may lack loaded soon. It gives its body if the proxy may load it at once, which it may
// not before checkWanted has asked the ACL.
func (s *Store) want(sha digest) (body []byte, allowed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch entry := s.lookup(sha); {
	case entry == nil || !entry.partial.Load():
	case entry.in == &s.seen:
		entry.wanted = true
		s.alert()
	default:
		if !entry.queued {
			s.keep(entry)
		}
		return entry.body, true
	}
	return nil, false
}

// checkWanted keeps each wanted script whose EVAL the ACL allows, and forgets the others. A user who may only run what has been
// loaded could otherwise load any script, by an EVAL that is refused.
func (s *Store) checkWanted(ctx context.Context) error {
	byOrigin := map[origin][]*cached{}
	s.mu.Lock()
	for _, entry := range s.seen.scripts {
		if entry.wanted {
			from := *entry.origin.Load()
			byOrigin[from] = append(byOrigin[from], entry)
		}
	}
	s.mu.Unlock()

	for from, entries := range byOrigin {
		refusal := acl.Check(ctx, s.cluster, from.caller, resp.Command(from.command, "", 0))
		if nodes.NotRun(refusal) || ctx.Err() != nil {
			return errors.Join(refusal, ctx.Err())
		}
		s.mu.Lock()
		for _, entry := range entries {
			entry.wanted = false
			switch {
			case entry.in != &s.seen:
			case refusal == nil:
				s.keep(entry)
			case *entry.origin.Load() == from:
				s.forget(entry)
			}
		}
		s.mu.Unlock()
	}
	return nil
}

// keep has Run load a script on every node. It needs mu.
func (s *Store) keep(entry *cached) {
	s.serial++
	entry.serial, entry.queued = s.serial, true
	s.put(entry, &s.kept)
	s.alert()
}

// put moves a script to a cache, and forgets others to make room. It needs mu. A script that moves stays in the index all the
// while, or an EVALSHA at that instant would get NOSCRIPT.
func (s *Store) put(entry *cached, to *cache) {
	if entry.size() > maxCacheBytes {
		return
	}
	entry.leaveCache()
	for _, other := range to.scripts {
		if len(to.scripts) < to.most && to.bytes+entry.size() <= maxCacheBytes {
			break
		}
		s.forget(other)
	}
	to.scripts[entry.sha], to.bytes, entry.in = entry, to.bytes+entry.size(), to
	s.index.Store(entry.sha, entry)
}

// forget needs mu.
func (s *Store) forget(entry *cached) {
	entry.leaveCache()
	s.index.Delete(entry.sha)
}

func (c *cached) leaveCache() {
	if c.in != nil {
		delete(c.in.scripts, c.sha)
		c.in.bytes, c.in = c.in.bytes-c.size(), nil
	}
}

func (s *Store) alert() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}
