package scripts

import (
	"context"
	"crypto/sha1"
	"encoding/hex"
	"fmt"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/link"
)

// A proxy has to read a script that was loaded through another one, and Redis does not give a script back. So each is
// loaded along with a copy: a script that returns its text. The copy's SHA-1 cannot be worked out from the script's, so it
// is spelt out in pointers: empty scripts, one for each of its bytes, which SCRIPT EXISTS finds among the 256 possible ones.
//
// All this lasts exactly as long as the script does, and is no key, so it needs no upkeep and no client sees it.

var luaEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "\x00", `\000`)

func pointer(sha digest, position int, value byte) []byte {
	return fmt.Appendf(nil, "--bitspan %s %d %d", sha[:], position, value)
}

// copyLoads gives the commands that load a script's copy and pointers.
func copyLoads(body []byte) []resp.Args {
	sha, text := digestOf(body), []byte(`return "`+luaEscapes.Replace(string(body))+`"`)
	loads := []resp.Args{resp.Command("SCRIPT", "LOAD", text)}
	for position, value := range sha1.Sum(text) {
		loads = append(loads, resp.Command("SCRIPT", "LOAD", pointer(sha, position, value)))
	}
	return loads
}

// has tells which scripts one node has.
func (s *Store) has(ctx context.Context, shas ...digest) ([]bool, error) {
	args := resp.Command("SCRIPT", "EXISTS")
	for i := range shas {
		args = append(args, shas[i][:])
	}
	reply, err := s.ask(ctx, nodes.To(nodes.AnyNode), args)
	found := make([]bool, len(shas))
	for i, has := range reply.Elems() {
		found[i] = has.Int() == 1
	}
	return found, err
}

// fetch gets a script from its copy, and remembers it. It gives noScript if there is none.
func (s *Store) fetch(ctx context.Context, caller link.Login, sha digest) (*Code, error) {
	const values = 256
	if found, err := s.has(ctx, sha); err != nil || !found[0] {
		return noScript, err
	}
	possible := make([]digest, sha1.Size*values)
	for i := range possible {
		possible[i] = digestOf(pointer(sha, i/values, byte(i)))
	}
	found, err := s.has(ctx, possible...)
	if err != nil {
		return nil, err
	}
	var sum []byte
	for candidates := range slices.Chunk(found, values) {
		value := slices.Index(candidates, true)
		if value < 0 {
			return noScript, nil
		}
		sum = append(sum, byte(value))
	}
	// Any client that may load scripts can point elsewhere, so what is found runs with no more than the caller's rights to read.
	reply, err := s.cluster.Do(ctx, nodes.Request{
		Target: nodes.To(nodes.AnyNode), Login: caller, Args: resp.Command("EVALSHA_RO", hex.EncodeToString(sum), 0),
	})
	if err != nil || digestOf(reply.Bytes()) != sha {
		return noScript, err
	}
	return s.codeOf(s.remember(reply.Bytes())), nil
}
