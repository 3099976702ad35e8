//go:build !race

package harness

// Race reports whether the tests run under the race detector.
const Race = false
