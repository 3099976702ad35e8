// Package scripts makes scripts and functions hold on every shard, also on one that joins later. It never runs one.
package scripts

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"log/slog"
	"strings"
	"sync"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

const (
	// maxSeen is twice what Redis keeps of the scripts that it has only seen in EVAL.
	maxSeen = 1000
	// A script that is forgotten for lack of room gives NOSCRIPT on a new node, as it would on a restarted Redis.
	maxShelfBytes  = 8 << 20
	scriptOverhead = 160
)

// script is a body that the proxy remembers.
type script struct {
	body   []byte
	origin origin
	// serial orders the kept scripts by when they were last found to need loading.
	serial uint64
	// doubtful says that an EVAL has brought it since it was last loaded everywhere, so some shard may lack it.
	// queued says that loading it has been asked for since.
	doubtful, queued bool
}

// origin is the last EVAL that brought a script. The ACL may have refused it.
type origin struct {
	caller  link.Identity
	command string
}

// shelf holds scripts by their SHA-1, within a bound.
type shelf struct {
	scripts map[string]*script
	bytes   int
}

func (s *shelf) put(sha string, entry *script, most int) {
	s.take(sha)
	size := len(entry.body) + scriptOverhead
	if size > maxShelfBytes {
		return
	}
	for other := range s.scripts {
		if len(s.scripts) < most && s.bytes+size <= maxShelfBytes {
			break
		}
		s.take(other)
	}
	if s.scripts == nil {
		s.scripts = map[string]*script{}
	}
	s.scripts[sha], s.bytes = entry, s.bytes+size
}

func (s *shelf) take(sha string) {
	if entry := s.scripts[sha]; entry != nil {
		delete(s.scripts, sha)
		s.bytes -= len(entry.body) + scriptOverhead
	}
}

// Keeper remembers scripts, and loads them where they are missing. Any goroutine may use it.
type Keeper struct {
	cluster *nodes.Cluster
	logger  *slog.Logger
	wake    chan struct{}

	// spreading is held while Run loads anything, so that it cannot undo a flush.
	spreading sync.Mutex

	mu sync.Mutex
	// seen holds the scripts that only EVAL has brought. They are not loaded anywhere, because a node never evicts a
	// loaded script, and some programs make a new one for each call. kept holds those that belong on every node.
	seen, kept shelf
	// wanted names the seen scripts that have been asked for by their SHA-1, and wait for vet.
	wanted map[string]bool
	serial uint64
}

// New makes a Keeper, which needs Run.
func New(c *nodes.Cluster, logger *slog.Logger) *Keeper {
	return &Keeper{cluster: c, logger: logger, wanted: map[string]bool{}, wake: make(chan struct{}, 1)}
}

// Substitute is told of every command that runs a script, and does not block. On one Redis an EVAL makes its script
// known for all keys; so, until every shard has the script, it returns an EVAL to send in the place of an EVALSHA.
// Otherwise it returns nil.
func (k *Keeper) Substitute(caller link.Identity, command *planner.Command, args resp.Args) [][]byte {
	switch command.Name {
	case "eval", "eval_ro":
		k.see(args[1], origin{caller, command.Name})
	case "evalsha", "evalsha_ro":
		if body, _ := k.doubtful(args[1]); body != nil {
			return append([][]byte{[]byte(strings.Replace(command.Name, "sha", "", 1)), body}, args[2:]...)
		}
	}
	return nil
}

func (k *Keeper) see(body []byte, from origin) {
	sum := sha1.Sum(body)
	var sha [2 * sha1.Size]byte
	hex.Encode(sha[:], sum[:])
	k.mu.Lock()
	defer k.mu.Unlock()
	if entry := k.kept.scripts[string(sha[:])]; entry != nil {
		entry.doubtful = true // it may have been flushed through another proxy
	} else if entry := k.seen.scripts[string(sha[:])]; entry != nil {
		entry.origin = from
	} else if len(body) < maxShelfBytes {
		k.seen.put(string(sha[:]), &script{body: append([]byte{}, body...), origin: from, doubtful: true}, maxSeen)
	}
}

// doubtful gives the body of a script that some shard may lack, and has it loaded soon. Unless it is vetted, only an
// EVAL as the caller may bring it to a node.
func (k *Keeper) doubtful(name []byte) (body []byte, vetted bool) {
	var sha [2 * sha1.Size]byte
	if len(name) != len(sha) {
		return nil, false
	}
	for i, digit := range name {
		if sha[i] = digit; 'A' <= digit && digit <= 'F' { // a node takes either case
			sha[i] += 'a' - 'A'
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if entry := k.kept.scripts[string(sha[:])]; entry != nil && entry.doubtful {
		if !entry.queued {
			k.keep(string(sha[:]), entry)
		}
		return entry.body, true
	}
	if entry := k.seen.scripts[string(sha[:])]; entry != nil {
		k.wanted[string(sha[:])] = true
		k.alert()
		return entry.body, false
	}
	return nil, false
}

// vet keeps each wanted script whose EVAL the ACL allows, and forgets the others. A user who may only run what has been
// loaded could otherwise load any script, by an EVAL that is refused.
func (k *Keeper) vet(ctx context.Context) error {
	byOrigin := map[origin][]string{}
	k.mu.Lock()
	for sha := range k.wanted {
		if entry := k.seen.scripts[sha]; entry != nil {
			byOrigin[entry.origin] = append(byOrigin[entry.origin], sha)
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
			case entry.origin == from:
				k.seen.take(sha)
			}
		}
		k.mu.Unlock()
	}
	return nil
}

// keep needs mu.
func (k *Keeper) keep(sha string, entry *script) {
	k.serial++
	entry.serial, entry.queued = k.serial, true
	k.seen.take(sha)
	k.kept.put(sha, entry, maxShelfBytes)
	k.alert()
}

func (k *Keeper) alert() {
	select {
	case k.wake <- struct{}{}:
	default:
	}
}
