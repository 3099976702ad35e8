package bitmap

import "bytes"

// Span is the bytes of a value from one position up to another.
type Span struct{ From, To int }

const (
	// Values are compared in large steps, and a step that differs in small ones.
	largeStep, smallStep = 4 << 10, 64
	// spanGap is the most equal bytes that are cheaper to send than to leave out.
	spanGap = 1 << 10
)

// Differences gives spans that cover each byte between two positions in which a value differs from an old one,
// or which the old one lacks.
func Differences(old, value []byte, from, to int) (spans []Span) {
	same := func(at, n int) bool { return bytes.Equal(cut(old, at, min(n, to-at)), value[at:min(at+n, to)]) }
	for step := from; step < to; step += largeStep {
		if same(step, largeStep) {
			continue
		}
		for at := step; at < min(step+largeStep, to); at += smallStep {
			if same(at, smallStep) {
				continue
			}
			if n := len(spans); n == 0 || at-spans[n-1].To > spanGap {
				spans = append(spans, Span{From: at})
			}
			spans[len(spans)-1].To = min(at+smallStep, to)
		}
	}
	return spans
}
