package nodes

import (
	"strconv"
	"strings"
)

// InfoField is a field of a reply to INFO, or "" if there is none.
func InfoField(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// Version reads a version such as 7.2.4, for slices.Compare.
func Version(text string) (numbers []int) {
	for part := range strings.SplitSeq(text, ".") {
		n, _ := strconv.Atoi(part)
		numbers = append(numbers, n)
	}
	return numbers
}
