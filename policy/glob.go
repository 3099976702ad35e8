package policy

import "errors"

// glob is a compiled pattern of Redis's KEYS. It matches bytes, and "/" is
// nothing special, so path.Match would not do.
type glob []globStep

// globStep is a star, or else it matches one byte of a set.
type globStep struct {
	star bool
	set  [4]uint64
}

func (s *globStep) add(low, high byte) {
	for b := int(min(low, high)); b <= int(max(low, high)); b++ {
		s.set[b/64] |= 1 << (b % 64)
	}
}

func (s *globStep) has(b byte) bool { return s.set[b/64]&(1<<(b%64)) != 0 }

// Matcher gives the test of a key against a pattern, as Redis makes it. Like Redis, it makes sense of any pattern.
func Matcher(pattern string) func(key []byte) bool {
	g, _ := compileGlob(pattern)
	return g.matches
}

// compileGlob gives a glob that works along with its error, which is about a likely mistake.
func compileGlob(pattern string) (g glob, err error) {
	for i := 0; i < len(pattern); i++ {
		var step globStep
		switch pattern[i] {
		case '*':
			step.star = true
		case '?':
			step.add(0, 255)
		case '[':
			i = step.addClass(pattern, i+1)
			if i == len(pattern) {
				err = errors.New(`has a [ without a ]; write \[ for the character itself`)
			}
		case '\\':
			i = min(i+1, len(pattern)-1)
			fallthrough
		default:
			step.add(pattern[i], pattern[i])
		}
		g = append(g, step)
	}
	return g, err
}

// addClass reads the class that starts at pattern[i], and returns the index of
// its "]", or len(pattern) if it has none.
func (s *globStep) addClass(pattern string, i int) int {
	negated := i < len(pattern) && pattern[i] == '^'
	if negated {
		i++
	}
	for ; i < len(pattern) && pattern[i] != ']'; i++ {
		switch {
		case pattern[i] == '\\' && i+1 < len(pattern):
			i++
			s.add(pattern[i], pattern[i])
		case i+2 < len(pattern) && pattern[i+1] == '-':
			s.add(pattern[i], pattern[i+2])
			i += 2
		default:
			s.add(pattern[i], pattern[i])
		}
	}
	if negated {
		for w := range s.set {
			s.set[w] = ^s.set[w]
		}
	}
	return i
}

// matches backtracks only to the latest star, so no key costs more than its
// length times the pattern's.
func (g glob) matches(key []byte) bool {
	step, at := 0, 0
	star, starAt := -1, 0
	for at < len(key) {
		switch {
		case step < len(g) && g[step].star:
			if step == len(g)-1 {
				return true
			}
			star, starAt = step, at
			step++
		case step < len(g) && g[step].has(key[at]):
			step++
			at++
		case star >= 0:
			starAt++
			step, at = star+1, starAt
		default:
			return false
		}
	}
	for step < len(g) && g[step].star {
		step++
	}
	return step == len(g)
}
