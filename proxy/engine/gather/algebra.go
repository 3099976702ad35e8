package gather

import (
	"bytes"
	"math"
	"slices"
	"strconv"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
)

type operation uint8

const (
	union operation = iota
	intersection
	difference
)

// form is what a command of set algebra does, whatever its arguments.
type form struct {
	op operation
	// sorted says that it has scores, and takes sorted sets as well as sets.
	sorted bool
	// counts and stores say what becomes of the result. Otherwise it is the reply.
	counts, stores bool
}

// aggregate is how a member's scores in several sources become one.
type aggregate uint8

const (
	sumOfScores aggregate = iota
	leastScore
	greatestScore
	sumOfWeights
)

// weigh gives what a source adds for a member.
func (g aggregate) weigh(score, weight float64) float64 {
	if g == sumOfWeights {
		return weight
	}
	return float64(score * weight) // the conversion keeps it from being fused with a later addition
}

func (g aggregate) apply(score, more float64) float64 {
	switch {
	case g == sumOfScores || g == sumOfWeights:
		return number(score + more)
	case g == leastScore && more < score, g == greatestScore && more > score:
		return more
	}
	return score
}

// number turns what infinities can give into Redis's 0.
func number(score float64) float64 {
	if math.IsNaN(score) {
		return 0
	}
	return score
}

// algebra is one command of set algebra.
type algebra struct {
	form
	call        *client.Call
	destination []byte
	// keys is nil if their number is malformed. weights is nil if all are 1.
	keys       [][]byte
	weights    []float64
	aggregate  aggregate
	limit      int
	withScores bool

	// unusual says that a node has to judge the arguments, since engines differ in what they take and in how they word a
	// refusal. unknown says that the proxy cannot run them even if the node can.
	unusual, unknown bool
}

func (f form) parse(call *client.Call) *algebra {
	c, args := &algebra{form: f, call: call}, call.Args[1:]
	if f.stores {
		c.destination, args = args[0], args[1:]
	}
	if !f.sorted && !f.counts {
		c.keys = args
		return c
	}
	count, valid := resp.ParseInt(args[0])
	valid = valid && count > 0 && count < int64(len(args))
	if valid {
		c.keys, args = args[1:1+count], args[1+count:]
	}
	for valid && len(args) > 0 {
		used := c.parseOption(args[0], args[1:])
		args, valid = args[used:], used > 0
	}
	c.unknown = !valid
	c.unusual = c.unusual || c.unknown
	return c
}

// parseOption gives the number of arguments that an option takes up, or 0 if it does not know it.
func (c *algebra) parseOption(name []byte, values [][]byte) int {
	weighs := c.sorted && c.op != difference && !c.counts
	switch {
	case resp.Is(name, "withscores") && !c.stores && !c.counts:
		c.withScores = true
		return 1
	case len(values) == 0:
	case resp.Is(name, "limit") && c.counts:
		if limit, valid := resp.ParseInt(values[0]); valid && limit >= 0 {
			c.limit = int(limit)
			return 2
		}
	case resp.Is(name, "aggregate") && weighs:
		if i := slices.IndexFunc([]string{"sum", "min", "max", "count"}, func(word string) bool { return resp.Is(values[0], word) }); i >= 0 {
			c.aggregate = aggregate(i)
			c.unusual = c.unusual || c.aggregate == sumOfWeights // only Redis 8.8 and later have it
			return 2
		}
	case resp.Is(name, "weights") && weighs && len(values) >= len(c.keys):
		if c.parseWeights(values[:len(c.keys)]) {
			return 1 + len(c.keys)
		}
	}
	return 0
}

func (c *algebra) parseWeights(texts [][]byte) bool {
	const longestPlain = 64
	c.weights = make([]float64, len(texts))
	for i, text := range texts {
		c.unusual = c.unusual || len(text) > longestPlain || len(bytes.Trim(text, "-.0123456789")) > 0
		var err error
		if c.weights[i], err = strconv.ParseFloat(string(text), 64); err != nil {
			// C takes a hexadecimal number without an exponent, and Go does not.
			if c.weights[i], err = strconv.ParseFloat(string(text)+"p0", 64); err != nil {
				return false
			}
		}
	}
	return true
}
