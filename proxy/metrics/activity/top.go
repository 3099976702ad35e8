package activity

import (
	"hash/maphash"
	"math/rand/v2"
	"time"

	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// The last minute is kept in spans, of which the oldest is dropped as a new one begins.
	spanLength = 10 * time.Second
	spans      = 6
	cells      = 256
	// Each second begins with every command sampled, and the gaps double after each samplesPerPeriod samples. So rare
	// commands are counted exactly, and a million cost a thousand samples.
	samplesPerPeriod = 64
	// keysPerSample is how many of a command's keys stand for all.
	keysPerSample = 16
)

// sampler finds the keys and the clients that have most of one loop's commands.
type sampler struct {
	// skip counts the commands before the next sample, which stands for period commands.
	skip, period, samples int
	// span numbers the present one.
	span          int64
	keys, clients [spans][cells]cell
}

// cell follows the one among the keys, or the clients, of its hash that has most of their commands. It also follows that
// key's main client, or that client's main key. Each is a majority vote.
type cell struct {
	subject, partner vote
	commands         int64
	client           *client.Client
	key              [maxArgLength]byte
	// slot is -1 if there is no key.
	keyLength, slot, db int
	truncated           bool
}

type vote struct {
	leader uint64
	lead   int64
}

// cast reports whether the candidate has just taken the lead.
func (v *vote) cast(candidate uint64, weight int64) bool {
	if v.leader == candidate && v.lead > 0 {
		v.lead += weight
		return false
	}
	v.lead -= weight
	if v.lead >= 0 {
		return false
	}
	v.leader, v.lead = candidate, -v.lead
	return true
}

// count reports whether the cell now follows this pair, and did not before.
func (c *cell) count(subject, partner uint64, weight int64) bool {
	before := c.subject.leader
	if c.subject.cast(subject, weight) && subject != before {
		c.commands, c.partner = 0, vote{}
	}
	if c.subject.leader != subject {
		return false
	}
	c.commands += weight
	return c.partner.cast(partner, weight)
}

func (c *cell) follow(sender *client.Client, key []byte, hasKey bool) {
	c.client, c.slot, c.db = sender, -1, sender.Login.DB
	if hasKey {
		c.slot = slotmap.Slot(key)
	}
	c.keyLength, c.truncated = copy(c.key[:], key), len(key) > len(c.key)
}

func spanAt(now time.Time) int64 { return now.UnixNano() / int64(spanLength) }

func (s *sampler) tick(now time.Time) {
	s.skip, s.period, s.samples = 0, 1, 0
	span := spanAt(now)
	for passed := max(s.span+1, span-spans+1); passed <= span; passed++ {
		clear(s.keys[passed%spans][:])
		clear(s.clients[passed%spans][:])
	}
	s.span = span
}

func (s *sampler) sample(c *client.Client, keys [][]byte) {
	weight, id := int64(s.period), uint64(c.ID)
	s.samples++
	if s.samples%samplesPerPeriod == 0 {
		s.period *= 2
	}
	s.skip = rand.IntN(2*s.period - 1) // at random, since clients' commands come in patterns

	var (
		key  []byte
		hash uint64
	)
	if len(keys) > 0 {
		stride := (len(keys) + keysPerSample - 1) / keysPerSample
		for i := rand.IntN(stride); i < len(keys); i += stride {
			key, hash = keys[i], maphash.Bytes(seed, keys[i])+uint64(c.Login.DB)
			if cell := &s.keys[s.span%spans][hash%cells]; cell.count(hash, id, weight*int64(stride)) {
				cell.follow(c, key, true)
			}
		}
	}
	if cell := &s.clients[s.span%spans][id%cells]; cell.count(id, hash, weight) {
		cell.follow(c, key, len(keys) > 0)
	}
}

// Share is some commands of a key, with the client that sent most of them; or of a client, with its main key.
type Share struct {
	Commands int64
	// Key is only the start of the key, if Truncated. Slot is -1 if there is no key.
	Key       string
	Truncated bool
	Slot, DB  int

	ID               int64
	Addr, Name, User string
}

// Top gives the shares of the last minute. A key or a client may have several.
func (l *Log) Top() (keys, clients []Share) {
	l.each(func(r *Recorder) {
		keys, clients = appendShares(keys, &r.keys), appendShares(clients, &r.clients)
	})
	return keys, clients
}

func appendShares(shares []Share, table *[spans][cells]cell) []Share {
	for span := range table {
		for i := range table[span] {
			c := &table[span][i]
			if c.commands == 0 {
				continue
			}
			details := c.client.Details()
			shares = append(shares, Share{c.commands, string(c.key[:c.keyLength]), c.truncated, c.slot, c.db, c.client.ID, c.client.Addr, details.Name, details.User})
		}
	}
	return shares
}
