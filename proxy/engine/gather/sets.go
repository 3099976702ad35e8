package gather

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine/txn"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/scratch"
	"github.com/bitspan/bitspan/slotmap"
)

const (
	// smallSet is the size up to which a source is always fetched whole.
	smallSet = 256
	// roundMembers bounds the members that one round moves, unless one source has more. That one gets a link of its own.
	roundMembers = 1 << 16
	// memberTime is about the nanoseconds that merging or writing a member takes.
	memberTime = 100
	// argSize is the memory of an argument, and framing the most that the protocol adds to one.
	argSize, framing = 24, 16
)

// source is one of a command's keys, as a node has described it.
type source struct {
	key    []byte
	weight float64
	size   int
	sorted bool
}

func (f form) plan(call *client.Call) txn.Plan {
	c := f.parse(call)
	plan := txn.Plan{Reads: c.keys, Prepare: func(a *txn.Attempt) (txn.Effect, error) { return txn.OwnFailure(c.prepare(a, false)) }}
	if !f.stores {
		return plan
	}
	if slices.ContainsFunc(c.keys, func(key []byte) bool { return bytes.Equal(key, c.destination) }) {
		plan.Guard = c.destination
	}
	apart := plan
	apart.Prepare = func(a *txn.Attempt) (txn.Effect, error) { return txn.OwnFailure(c.prepare(a, true)) }
	plan.Apart = func() txn.Plan { return apart }
	return plan
}

// prepare works out the result in the proxy. apart says that the destination's slot takes no temporary key.
func (c *algebra) prepare(a *txn.Attempt, apart bool) (txn.Effect, error) {
	sources, err := c.survey(a)
	if err != nil {
		return txn.Effect{}, err
	}
	if c.stores && !apart && c.keepsMostOfFirst(sources) && len(c.call.Args) <= MaxArgs {
		return planUnionStore(c.call).Prepare(a)
	}
	// Redis adds up scores from the smallest source to the largest, and the order shows in the last digit.
	ordered := sources
	if c.op == difference {
		ordered = sources[1:]
	}
	slices.SortStableFunc(ordered, func(a, b source) int { return cmp.Compare(a.size, b.size) })
	if c.counts {
		count, err := c.count(a, sources)
		return txn.Answer(resp.AppendInt(nil, int64(count))), err
	}
	result, err := c.combine(a, sources, 0)
	switch {
	case err != nil:
		return txn.Effect{}, err
	case c.stores:
		return c.store(a, result, apart)
	}
	reply, err := c.reply(a, result)
	return txn.Answer(reply), err
}

// keepsMostOfFirst reports whether a difference is sure to be nearly as large as its sources, so that dumps are cheaper.
func (c *algebra) keepsMostOfFirst(sources []source) bool {
	others := 0
	for _, s := range sources[1:] {
		others += s.size
	}
	return c.op == difference && sources[0].size > max(2*others, smallSet)
}

// survey gives the sources, or the error that Redis would find first.
func (c *algebra) survey(a *txn.Attempt) ([]source, error) {
	var refusal error
	if c.unusual {
		verdict, err := c.rehearse(a)
		if err != nil {
			return nil, err
		}
		refusal = verdict.Err()
		if refusal == nil && c.unknown {
			refusal = resp.Error(fmt.Sprintf("ERR bitspan does not know these options of %s across slots; give its keys one {tag}", c.call.Command.Title()))
		}
	}
	if refusal != nil && !c.sorted { // the commands of sorted sets look at the keys' types first
		return nil, refusal
	}
	sources, err := c.measure(a)
	return sources, cmp.Or(err, refusal)
}

// rehearse runs the command on a key that does not exist, which changes nothing.
func (c *algebra) rehearse(a *txn.Attempt) (resp.Value, error) {
	slot, args := slotmap.Slot(c.call.Route.Keys[0]), slices.Clone(c.call.Args)
	absent := []byte(scratch.Key(slot))
	for _, key := range c.call.Command.Keys(args) {
		args[key.Position] = absent
	}
	return a.Do(nodes.Request{Target: nodes.Slot(slot), Login: a.Own(), Args: args})
}

func (c *algebra) measure(a *txn.Attempt) ([]source, error) {
	sources, keys := make([]source, len(c.keys)), c.keys
	for i, key := range keys {
		sources[i] = source{key: key, weight: 1}
		if c.weights != nil {
			sources[i].weight = c.weights[i]
		}
	}
	if c.sorted {
		sizes, err := readEach(a, "ZCARD", keys)
		if err != nil {
			return nil, err
		}
		keys = nil
		for i, size := range sizes {
			sources[i].size, sources[i].sorted = int(size.Int()), size.Code() != "WRONGTYPE"
			if !sources[i].sorted {
				keys = append(keys, sources[i].key)
			} else if size.Err() != nil {
				return nil, size.Err()
			}
		}
	}
	sizes, err := readEach(a, "SCARD", keys)
	if err = cmp.Or(err, resp.FirstError(sizes).Err()); err != nil {
		return nil, err
	}
	for i := range sources {
		if !sources[i].sorted {
			sources[i].size, sizes = int(sizes[0].Int()), sizes[1:]
		}
	}
	return sources, nil
}

// count tries ever larger samples of the smallest source first, since Redis too stops at the limit.
func (c *algebra) count(a *txn.Attempt, sources []source) (int, error) {
	const growth = 8
	for sample := max(2*min(c.limit, sources[0].size), smallSet); ; sample *= growth {
		if c.limit == 0 || 2*sample > sources[0].size {
			sample = 0
		}
		held := a.Memory.Held()
		result, err := c.combine(a, sources, sample)
		if err != nil {
			return 0, err
		}
		a.Memory.ShrinkTo(held)
		if c.limit > 0 && len(result.entries) >= c.limit {
			return c.limit, nil
		}
		if sample == 0 {
			return len(result.entries), nil
		}
	}
}

// merge is a result, as far as the sources that have been read.
type merge struct {
	*algebra
	members
	// merged counts those sources.
	merged int
}

// combine fetches each source that is not much larger than the result can be, and only asks the others about the result's
// members. It reads each with one command, so that it sees one state of it. sample, if not 0, bounds the first source.
func (c *algebra) combine(a *txn.Attempt, sources []source, sample int) (*members, error) {
	m := &merge{algebra: c, members: members{account: a.Memory}}
	if c.op != union && sources[0].size == 0 {
		return &m.members, nil
	}
	sources = slices.DeleteFunc(slices.Clone(sources), func(s source) bool { return s.size == 0 })
	if sample > 0 {
		sources[0].size = sample
	}
	for len(sources) > 0 && (c.op == union || m.merged == 0 || len(m.entries) > 0) {
		count, err := m.round(a, sources, sample > 0)
		if err != nil {
			return nil, err
		}
		sources = sources[count:]
	}
	return &m.members, nil
}

// round reads and merges the first few of the sources, and gives their number.
func (m *merge) round(a *txn.Attempt, sources []source, sampling bool) (int, error) {
	candidates := len(m.entries)
	if m.merged == 0 {
		candidates = sources[0].size
	}
	// A node closes a link that sends it too much at once.
	mayAsk := m.op != union && int64(len(m.text)+candidates*framing) < a.Limits().Request/2
	asks := func(s source) bool { return mayAsk && s.size > max(2*candidates, smallSet) }
	count, load, questions := 0, 0, 0
	for _, s := range sources {
		if asks(s) {
			s.size = candidates
		}
		if count > 0 && load+s.size > roundMembers || asks(sources[count]) && m.merged == 0 {
			break
		}
		if asks(sources[count]) {
			questions++
		}
		count, load = count+1, load+s.size
	}
	spent := questions * candidates * argSize
	if err := a.Memory.Grow(spent); err != nil {
		return 0, err
	}
	requests := make([]nodes.Request, count)
	err := compute(a, questions*candidates*memberTime/10, func() error {
		for i, s := range sources[:count] {
			requests[i] = nodes.Request{Target: nodes.Key(s.key), Login: a.Own(), Alone: load > roundMembers}
			if asks(s) {
				requests[i].Args = m.question(s)
			} else {
				requests[i].Args = m.fetch(s, sampling && m.merged+i == 0)
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	results := a.Send(requests...)
	for _, result := range results {
		if err := result.Failure(); err != nil {
			return 0, err
		}
		spent += len(result.Reply)
	}
	defer a.Memory.Shrink(spent)
	return count, compute(a, load*memberTime, func() error {
		for i, s := range sources[:count] {
			if asks(s) {
				m.takeAnswers(s, results[i].Reply)
			} else if err := m.takeMembers(s, results[i].Reply); err != nil {
				return err
			}
			m.merged++
		}
		switch m.op {
		case intersection:
			m.keep(m.merged - 1)
		case difference:
			m.keep(0)
		}
		return nil
	})
}

// needsScores reports whether a source's scores can show in the result.
func (m *merge) needsScores(s source) bool { return s.sorted && !m.counts }

func (m *merge) fetch(s source, sample bool) resp.Args {
	switch {
	case m.needsScores(s):
		return resp.Command("ZRANGE", s.key, 0, -1, "WITHSCORES")
	case s.sorted && sample:
		return resp.Command("ZRANGE", s.key, 0, s.size-1)
	case s.sorted:
		return resp.Command("ZRANGE", s.key, 0, -1)
	case sample:
		return resp.Command("SRANDMEMBER", s.key, s.size)
	}
	return resp.Command("SMEMBERS", s.key)
}

// question asks a source about each member of the result.
func (m *merge) question(s source) resp.Args {
	name := "SMISMEMBER"
	if s.sorted {
		name = "ZMSCORE"
	}
	args := append(make(resp.Args, 0, 2+len(m.entries)), []byte(name), s.key)
	for i := range m.entries {
		args = append(args, m.name(&m.entries[i]))
	}
	return args
}

func (m *merge) takeAnswers(s source, reply resp.Value) {
	answers := resp.Scalars(reply)
	for i := range m.entries {
		switch answer, _ := answers.Next(); {
		case s.sorted && answer != nil:
			m.hit(&m.entries[i], m.aggregate.weigh(parseScore(answer), s.weight))
		case !s.sorted && string(answer) == "1":
			m.hit(&m.entries[i], m.aggregate.weigh(1, s.weight))
		}
	}
}

func (m *merge) takeMembers(s source, reply resp.Value) error {
	count, body := reply.Body()
	scored, first := m.needsScores(s), m.merged == 0
	if scored && len(body) > 0 && resp.Kind(body[0]) != resp.Array { // RESP2 has no pairs
		count /= 2
	}
	if first || m.op == union {
		const leastFraming = len("$0\r\n\r\n")
		if err := m.reserve(count, len(body)-count*leastFraming); err != nil {
			return err
		}
	}
	if !first {
		if err := m.makeIndex(); err != nil {
			return err
		}
	}
	scalars := resp.Scalars(body)
	for name, ok := scalars.Next(); ok; name, ok = scalars.Next() {
		score := 1.0
		if scored {
			text, _ := scalars.Next()
			score = parseScore(text)
		}
		score = m.aggregate.weigh(score, s.weight)
		switch {
		case first:
			m.add(name, number(score))
		case m.op == union:
			m.hit(m.findOrAdd(name, number(score)), number(score))
		default:
			m.hit(m.find(name), score)
		}
	}
	return nil
}

// hit records that one more source has a member. e may be nil.
func (m *merge) hit(e *entry, score float64) {
	if e != nil {
		e.hits, e.score = e.hits+1, m.aggregate.apply(e.score, score)
	}
}

// parseScore reads what a node has written, which gives back the very same number.
func parseScore(text []byte) float64 {
	score, _ := strconv.ParseFloat(string(text), 64)
	return score
}
