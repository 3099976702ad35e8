package executor

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/planner"
	"github.com/bitspan/bitspan/proxy/nodes"
)

// progress records what became of the parts of a write to several slots.
type progress struct {
	// ran and unknown name writes, and failed any part that did not run.
	ran, unknown, failed []string
	cause                error
}

// note records a part's result. An error reply means that the node did not run it.
func (p *progress) note(name string, write bool, result nodes.Result) {
	err := result.Err
	if err == nil {
		err = result.Reply.Err()
	}
	switch {
	case err == nil && write:
		p.ran = append(p.ran, name)
	case err == nil:
	case write && result.Err != nil && !nodes.NotRun(err):
		p.unknown = append(p.unknown, name)
	default:
		p.failed = append(p.failed, name)
	}
	if p.cause == nil {
		p.cause = err
	}
}

func (p *progress) wrote() bool { return len(p.ran)+len(p.unknown) > 0 }

// err is nil if no part has failed, and the cause itself if nothing was written. Otherwise it has the code ERR, on
// which no client tries again.
func (p *progress) err(what string) error {
	if p.cause == nil || !p.wrote() {
		return p.cause
	}
	var report []string
	outcome := nodes.PartRan
	if len(p.ran) > 0 {
		report = append(report, "Ran: "+some(p.ran))
	}
	if len(p.unknown) > 0 {
		outcome = nodes.Unknown
		report = append(report, "These may or may not have run: "+some(p.unknown))
	}
	if len(p.failed) > 0 {
		report = append(report, "Failed: "+some(p.failed))
	}
	return nodes.Failure(outcome, p.cause, "%s was cut short, and is not undone. %s. Nothing else was written. The first failure: %s",
		what, strings.Join(report, ". "), inQuotes(p.cause))
}

// inQuotes words a cause inside another error. Some clients look for codes such as READONLY anywhere in one.
func inQuotes(cause error) string {
	return "'" + strings.ToLower(strings.TrimPrefix(cause.Error(), "ERR ")) + "'"
}

// mostNamed bounds the lists in an error.
const mostNamed = 32

func some(names []string) string {
	if len(names) <= mostNamed {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:mostNamed], ", "), len(names)-mostNamed)
}

func slotName(slot int) string {
	if slot == planner.NoSlot {
		return "no slot"
	}
	return "slot " + strconv.Itoa(slot)
}
