package engine

import (
	"crypto/sha1"
	"fmt"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// NodeScript is Lua of the proxy's own, which the nodes run too often to be sent its text each time.
type NodeScript struct {
	// SHA is for an EVALSHA that is given to Send.
	SHA  []byte
	text []byte
}

// NewNodeScript makes a NodeScript of its source.
func NewNodeScript(text []byte) NodeScript {
	return NodeScript{fmt.Appendf(nil, "%x", sha1.Sum(text)), text}
}

// Send gives the script's EVALSHA requests to send, and then as EVAL those whose nodes lack the script.
func (s NodeScript) Send(send func(...nodes.Request) []nodes.Result, requests ...nodes.Request) []nodes.Result {
	var (
		results = send(requests...)
		again   []nodes.Request
		indexes []int
	)
	for i, request := range requests {
		if results[i].Reply.Code() == "NOSCRIPT" {
			request.Args = resp.Command("EVAL", s.text, request.Args[2:])
			again, indexes = append(again, request), append(indexes, i)
		}
	}
	for n, result := range send(again...) {
		results[indexes[n]] = result
	}
	return results
}
