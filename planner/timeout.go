package planner

import (
	"math"
	"strconv"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
)

// Forever is the longest timeout. It is over a century, and a clock can still add it.
const Forever = time.Duration(math.MaxInt64 / 2)

// Milliseconds turns a command's timeout into a duration of at most Forever.
func Milliseconds(n int64) time.Duration {
	return time.Duration(min(n, Forever.Milliseconds())) * time.Millisecond
}

// Seconds reads the timeout of a blocking pop or move, or refuses it as Redis does.
func Seconds(arg []byte) (time.Duration, error) {
	value, err := strconv.ParseFloat(string(arg), 64)
	switch milliseconds := math.Ceil(value * 1000); {
	case err != nil || math.IsNaN(value):
		return 0, resp.Error("ERR timeout is not a float or out of range")
	case milliseconds >= math.MaxInt64:
		return 0, resp.Error("ERR timeout is out of range")
	case milliseconds < 0:
		return 0, resp.Error("ERR timeout is negative")
	default:
		return Milliseconds(int64(milliseconds)), nil
	}
}
