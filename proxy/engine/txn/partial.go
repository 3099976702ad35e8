package txn

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/proxy/nodes"
)

// mostNamed bounds the lists in an error.
const mostNamed = 32

// cutShort is the error of a write under Split that has run in only some of its slots. It has the code ERR, on which no
// client tries again.
func (t *transaction) cutShort(requests []nodes.Request, results []nodes.Result) error {
	var (
		ran, unknown, failed []string
		cause                error
	)
	for i, result := range results {
		name := t.describe(requests[i].Target.Slot)
		switch {
		case result.Err == nil:
			ran = append(ran, name)
		case nodes.MayHaveRun(result.Err):
			unknown = append(unknown, name)
		default:
			failed = append(failed, name)
		}
		if cause == nil {
			cause = result.Err
		}
	}
	what, report := "the transaction", ""
	if !t.queued {
		what = t.statements[0].Command.Title()
	}
	for _, list := range []struct {
		title string
		names []string
	}{{"Ran", ran}, {"These may or may not have run", unknown}, {"Failed", failed}} {
		if len(list.names) > 0 {
			report += list.title + ": " + some(list.names) + ". "
		}
	}
	// Some clients look for codes such as READONLY anywhere in an error.
	return nodes.Failure(nodes.Unknown, cause, "%s was cut short, and is not undone. %sNothing else was written. The first failure: '%s'",
		what, report, strings.ToLower(strings.TrimPrefix(cause.Error(), "ERR ")))
}

// describe names a slot's part, by the numbers of the statements that have a key there.
func (t *transaction) describe(slot int) string {
	var numbers []string
	for i := 0; t.queued && i < len(t.statements) && len(numbers) <= mostNamed; i++ {
		s := &t.statements[i]
		for _, key := range s.Route.Keys {
			if s.slotOf(key) == slot {
				numbers = append(numbers, strconv.Itoa(s.index+1))
				break
			}
		}
	}
	switch len(numbers) {
	case 0:
		return fmt.Sprintf("the keys in slot %d", slot)
	case 1:
		return fmt.Sprintf("command %s in slot %d", numbers[0], slot)
	}
	return fmt.Sprintf("commands (%s) in slot %d", some(numbers), slot)
}

func some(names []string) string {
	if len(names) <= mostNamed {
		return strings.Join(names, ", ")
	}
	return strings.Join(names[:mostNamed], ", ") + " and more"
}
