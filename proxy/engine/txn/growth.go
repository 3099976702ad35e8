package txn

import (
	"slices"

	"github.com/bitspan/bitspan/proxy/hold"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// mostGrowths is how often a hold grows before it takes all keys instead. Each message between the proxies names all
	// the growths so far, so without a bound the cost would be quadratic.
	mostGrowths = 128
	// mostFirstClaims is below the number of claims from which a hold has slots in the place of keys, and so loses growthKey.
	mostFirstClaims = 4000
)

// growthKey is claimed by every hold that grows, since two of them could wait for each other.
var growthKey = []byte("(scripts)")

// homeKey is claimed by each growth, in the home slot. Another proxy keeps each growth of a dead one's hold apart, and only
// for as long as one of its slots has a record.
var homeKey = []byte("(record)")

// growth is what the hold of a transaction that grows has so far.
type growth struct {
	// homeSlot has a record for as long as the transaction has a rest.
	homeSlot int
	held     map[claimed]hold.Mode
	growths  int
}

type claimed struct {
	key   string
	slot  int
	scope hold.Scope
}

var allKeys = claimed{scope: hold.Keyspace}

func (g *growth) note(claims []hold.Claim) {
	if g.held == nil {
		g.held = make(map[claimed]hold.Mode, len(claims))
	}
	for _, c := range claims {
		what := claimed{string(c.Key), c.Slot, c.Scope}
		g.held[what] = max(g.held[what], c.Mode)
	}
}

// claimed gives the slots and scopes of the claims so far.
func (g *growth) claimed() (claims []hold.Claim) {
	for what := range g.held {
		claims = append(claims, hold.Claim{Slot: what.slot, Scope: what.scope})
	}
	return claims
}

// startGrowing gives the claims that such a transaction starts with.
func (t *transaction) startGrowing(claims []hold.Claim) []hold.Claim {
	// Holds find each other by the key alone. Its slot only says which shard has to be up.
	one := hold.Claim{Key: growthKey, Mode: hold.Exclusive}
	shards := t.Map().Shards()
	switch up := slices.IndexFunc(shards, func(s slotmap.Shard) bool { return !s.Primary.Failing }); {
	case len(claims) > mostFirstClaims:
		claims, one = nil, hold.Claim{Scope: hold.Keyspace, Mode: hold.Exclusive}
	case len(claims) > 0:
		one.Slot = claims[0].Slot
	case up >= 0:
		one.Slot = shards[up].Ranges[0].First
	}
	claims, t.growth = append(claims, one), growth{homeSlot: one.Slot}
	t.note(claims)
	return claims
}

// Claim adds claims, each Read or Exclusive, to the hold of a plan that Grows. It may change the slice.
func (a *Attempt) Claim(claims ...hold.Claim) error {
	g := &a.transaction.growth
	claims = slices.DeleteFunc(claims, func(c hold.Claim) bool {
		return max(g.held[allKeys], g.held[claimed{string(c.Key), c.Slot, c.Scope}]) >= c.Mode
	})
	if len(claims) == 0 {
		return nil
	}
	g.growths++
	if g.growths > mostGrowths {
		strongest := slices.MaxFunc(claims, func(a, b hold.Claim) int { return int(a.Mode) - int(b.Mode) })
		claims = []hold.Claim{{Scope: hold.Keyspace, Mode: strongest.Mode}}
	}
	g.note(claims)
	return a.Grow(append(claims, hold.Claim{Key: homeKey, Slot: g.homeSlot, Mode: hold.Read}))
}

// Home is the slot in which Decide stores the transaction's rest.
func (a *Attempt) Home() int { return a.transaction.homeSlot }
