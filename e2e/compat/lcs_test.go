package compat

import (
	"testing"

	"github.com/bitspan/bitspan/e2e/harness"
)

func TestLcsAcrossSlotsHasItsFieldsInRedisOrder(t *testing.T) {
	harness.EachEngine(t, func(t *testing.T, engine harness.Engine) {
		eachProtocol(t, func(t *testing.T, protocol int) {
			dialPair(t, harness.Shared(t, engine), protocol).same(`
				MSET a ohmytext b mynewtext
				LCS a b IDX
				LCS a b IDX MINMATCHLEN 4 WITHMATCHLEN
				LCS a missing IDX
				LCS a b LEN
				MULTI
				LCS a b IDX
				EXEC`)
		})
	})
}
