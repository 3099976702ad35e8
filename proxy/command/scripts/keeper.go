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

// remembered is a script that the proxy has the body of. Its atomic fields may be read without the keeper's lock.
type remembered struct {
	body   []byte
	code   atomic.Pointer[Code]
	origin atomic.Pointer[origin]
	// serial orders the kept scripts by when they were last found to need loading.
	serial uint64
	// doubtful says that an EVAL has brought it since it was last loaded everywhere, so some shard may lack it.
	// queued says that loading it has been asked for since.
	doubtful atomic.Bool
	queued   bool
}

// origin is the last EVAL that brought a script. The ACL may have refused it.
type origin struct {
	caller  link.Identity
	command string
}

// cache holds scripts by their SHA-1, within a bound.
type cache struct {
	scripts map[digest]*remembered
	bytes   int
	// index has the scripts of all caches, for those who take no lock.
	index *sync.Map
}

func (s *cache) put(sha digest, entry *remembered, most int) {
	s.take(sha)
	size := len(entry.body) + scriptOverhead
	if size > maxCacheBytes {
		return
	}
	for other := range s.scripts {
		if len(s.scripts) < most && s.bytes+size <= maxCacheBytes {
			break
		}
		s.take(other)
	}
	if s.scripts == nil {
		s.scripts = map[digest]*remembered{}
	}
	s.scripts[sha], s.bytes = entry, s.bytes+size
	s.index.Store(sha, entry)
}

func (s *cache) clear() {
	for sha := range s.scripts {
		s.take(sha)
	}
}

func (s *cache) take(sha digest) {
	if entry := s.scripts[sha]; entry != nil {
		delete(s.scripts, sha)
		s.index.Delete(sha)
		s.bytes -= len(entry.body) + scriptOverhead
	}
}

// Keeper remembers scripts, and loads them where they are missing. Any goroutine may use it.
type Keeper struct {
	cluster *nodes.Cluster
	logger  *slog.Logger
	wake    chan struct{}
	compiler
	functions functions
	runner    script.Runner
	// loggedAt is when a script was last logged as slow, in Unix nanoseconds.
	loggedAt atomic.Int64

	// spreading is held while Run loads anything, so that it cannot undo a flush.
	spreading sync.Mutex

	mu sync.Mutex
	// seen holds the scripts that only EVAL has brought. They are not loaded anywhere, because a node never evicts a
	// loaded script, and some programs make a new one for each call. kept holds those that belong on every node.
	seen, kept cache
	index      sync.Map
	// wanted names the seen scripts that have been asked for by their SHA-1, and wait for checkWanted.
	wanted map[digest]bool
	serial uint64
}

// New makes a Keeper, which needs Run.
func New(c *nodes.Cluster, catalog Catalog, budget *memory.Budget, logger *slog.Logger) *Keeper {
	k := &Keeper{cluster: c, logger: logger, wanted: map[digest]bool{}, wake: make(chan struct{}, 1)}
	k.catalog, k.seen.index, k.kept.index = catalog, &k.index, &k.index
	// A script may have that much in its values, again in its replies, and then leaves garbage.
	k.runner.Memory = int(min(lua.DefaultMemory, budget.Share()/4))
	k.runner.Compile, k.runner.Logger = k.compileCall, logger
	return k
}

// Find is told of every command that runs a script. It does not block, and takes no lock for a script that is in use. It
// gives what is known of the script, or nil if that takes a Read.
//
// On one Redis an EVAL makes its script known for all keys. So, until every shard has the script, Find also gives an EVAL
// to run in the place of an EVALSHA.
func (k *Keeper) Find(caller link.Identity, command *planner.Command, args resp.Args, now time.Time) (code *Code, substitute resp.Args) {
	var entry *remembered
	switch command.Takes {
	case planner.TakesFunction:
		return k.functions.find(args[1], now), nil
	case planner.TakesSource:
		sha, from := digestOf(args[1]), origin{caller, command.Name}
		entry = k.lookup(sha)
		if entry == nil || !entry.doubtful.Load() || *entry.origin.Load() != from {
			entry = k.see(sha, args[1], from)
		}
	default:
		sha := parseDigest(args[1])
		entry = k.lookup(sha)
		if entry != nil && entry.doubtful.Load() {
			k.doubtful(sha)
			substitute = append(resp.Args{[]byte(strings.Replace(command.Name, "sha", "", 1)), entry.body}, args[2:]...)
		}
	}
	switch {
	case entry == nil:
		return nil, nil
	case len(entry.body) <= smallScript:
		return k.codeOf(entry), substitute
	default:
		return entry.code.Load(), substitute
	}
}

func (k *Keeper) lookup(sha digest) *remembered {
	found, _ := k.index.Load(sha)
	entry, _ := found.(*remembered)
	return entry
}

// see notes an EVAL. It gives nil for a script that is too large to remember.
func (k *Keeper) see(sha digest, body []byte, from origin) *remembered {
	if len(body) >= maxCacheBytes {
		return nil
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	entry := k.lookup(sha)
	if entry == nil {
		entry = &remembered{body: bytes.Clone(body)}
		defer k.seen.put(sha, entry, maxSeen)
	}
	entry.origin.Store(&from)
	entry.doubtful.Store(true) // even a kept one may have been flushed through another proxy
	return entry
}

// remember notes a script that every primary has.
func (k *Keeper) remember(body []byte) *remembered {
	sha := digestOf(body)
	k.mu.Lock()
	defer k.mu.Unlock()
	entry := k.lookup(sha)
	if entry == nil {
		entry = &remembered{body: bytes.Clone(body)}
	}
	entry.doubtful.Store(false)
	k.keep(sha, entry)
	return entry
}

// doubtful gives the body of a script that some shard may lack, and has it loaded soon. Unless it is allowed, only an
// EVAL as the caller may bring it to a node.
func (k *Keeper) doubtful(sha digest) (body []byte, allowed bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if entry := k.kept.scripts[sha]; entry != nil && entry.doubtful.Load() {
		if !entry.queued {
			k.keep(sha, entry)
		}
		return entry.body, true
	}
	if entry := k.seen.scripts[sha]; entry != nil {
		k.wanted[sha] = true
		k.alert()
		return entry.body, false
	}
	return nil, false
}

// checkWanted keeps each wanted script whose EVAL the ACL allows, and forgets the others. A user who may only run what has been
// loaded could otherwise load any script, by an EVAL that is refused.
func (k *Keeper) checkWanted(ctx context.Context) error {
	byOrigin := map[origin][]digest{}
	k.mu.Lock()
	for sha := range k.wanted {
		if entry := k.seen.scripts[sha]; entry != nil {
			from := *entry.origin.Load()
			byOrigin[from] = append(byOrigin[from], sha)
		} else {
			delete(k.wanted, sha)
		}
	}
	k.mu.Unlock()

	for from, shas := range byOrigin {
		refusal := acl.Check(ctx, k.cluster, from.caller, resp.Command(from.command, "", 0))
		if nodes.NotRun(refusal) || ctx.Err() != nil {
			return errors.Join(refusal, ctx.Err())
		}
		k.mu.Lock()
		for _, sha := range shas {
			delete(k.wanted, sha)
			switch entry := k.seen.scripts[sha]; {
			case entry == nil:
			case refusal == nil:
				k.keep(sha, entry)
			case *entry.origin.Load() == from:
				k.seen.take(sha)
			}
		}
		k.mu.Unlock()
	}
	return nil
}

// keep needs mu.
func (k *Keeper) keep(sha digest, entry *remembered) {
	k.serial++
	entry.serial, entry.queued = k.serial, true
	k.seen.take(sha)
	k.kept.put(sha, entry, maxCacheBytes)
	k.alert()
}

func (k *Keeper) alert() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}
