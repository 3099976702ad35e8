package planner

import (
	"slices"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/slotmap"
)

var (
	destinationAndSources = []keySpec{{start: 1, step: 1, written: true}, {start: 2, counted: true, firstAt: 1, step: 1}}
	sourceAndDestination  = []keySpec{{start: 1, step: 1}, {start: 2, step: 1, written: true}}

	// moduleKeys has the true keys of the commands that declare only their first, in some release of the modules that
	// come with Redis 8. They open the other keys on whichever node runs them, and take those elsewhere for missing.
	moduleKeys = map[string][]keySpec{
		"json.mget": {{start: 1, last: -2, step: 1}},
		"cms.merge": destinationAndSources, "tdigest.merge": destinationAndSources,
		"ts.createrule": sourceAndDestination, "ts.deleterule": sourceAndDestination,
	}
)

// correctModule mends what a module's command says of itself. It comes after classify.
func (c *Command) correctModule() {
	switch c.Name {
	case "json.mget":
		c.Class, c.merge, c.Unlisted, c.AsCaller = ClassIndependent, MergeArray, false, false
	case "cf.compact": // flagged as a read
		c.Write, c.ReadOnly = true, false
	case "ts.read": // not flagged as blocking
		c.syntax, c.onlyKey = syntaxMayBlock, 0
	}
	specs := moduleKeys[c.Name]
	if specs == nil {
		return
	}
	if len(c.keySpecs) == 1 && c.keySpecs[0].last == 0 {
		c.Unchecked, c.kind = true, Planned
	}
	c.keySpecs, c.onlyKey = specs, 0
}

// blockRefusal is not empty for a module's command that would block a link that other clients share.
func (c *Command) blockRefusal(args resp.Args) string {
	if c.syntax != syntaxMayBlock || !slices.ContainsFunc(args[min(2, len(args)):], func(arg []byte) bool { return resp.Is(arg, "block") }) {
		return ""
	}
	return "ERR bitspan does not run " + c.Title() + " with BLOCK: it would hold up other clients; poll without BLOCK"
}

// splitByKey splits a command of keys that are followed by options. A node checks only the first key of a part, so each
// key is a part.
func splitByKey(c *Command, args resp.Args) Parts {
	route := c.Route(args, nil)
	parts := make([]Part, len(route.Keys))
	for i, key := range route.Keys {
		part := append([][]byte{args[0], key}, args[1+len(route.Keys):]...)
		parts[i] = Part{Slot: slotmap.Slot(key), Args: part, Keys: part[1:2], Positions: []int{i}}
	}
	return Parts{Merge: c.merge, Keys: len(parts), Parts: parts}
}
