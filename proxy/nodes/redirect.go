package nodes

import (
	"context"
	"net"
	"strconv"
	"strings"

	"github.com/bitspan/bitspan/internal/pause"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/metrics"
	"github.com/bitspan/bitspan/slotmap"
)

// RedirectKind is a way in which a node turns a command down without running it.
type RedirectKind uint8

// The kinds of redirect.
const (
	NoRedirect RedirectKind = iota
	Moved                   // the slot has another owner
	Ask                     // this once, ask the node that is importing the slot
	Later                   // nobody can serve it just now
)

// Redirect is an error reply that is meant for the proxy, and never for its client.
type Redirect struct {
	Kind RedirectKind
	Slot int
	Addr string
}

const (
	keysApart        = "TRYAGAIN Multiple keys request during rehashing"
	keysApartMeaning = "its keys are on two nodes while the slot migrates"
	noOwner          = "no node owns it"
)

// laterReplies are how the replies that mean "later" begin, with what to tell a client if later never comes. Those
// words avoid the codes, because some clients look for them anywhere in an error.
var laterReplies = []struct{ prefix, meaning string }{
	{keysApart, keysApartMeaning},
	{"CLUSTERDOWN Hash slot not served", noOwner},
	{"CLUSTERDOWN The cluster is down", "the cluster is down"},
	{"LOADING Redis is loading", "the node is loading its data"},
	{"LOADING Valkey is loading", "the node is loading its data"},
	{"MASTERDOWN Link with ", "the node has lost its primary"},
	{"UNBLOCKED force unblock from blocking operation", "the node is no longer a primary"},
}

// ParseRedirect reads an error reply from the node at the address from.
func ParseRedirect(reply resp.Error, from string) Redirect {
	text := strings.TrimPrefix(string(reply), execAbort)
	for _, later := range laterReplies {
		if strings.HasPrefix(text, later.prefix) {
			return Redirect{Kind: Later}
		}
	}
	var redirect Redirect
	switch resp.Error(text).Code() {
	case "MOVED":
		redirect.Kind = Moved
	case "ASK":
		redirect.Kind = Ask
	default:
		return Redirect{}
	}
	words := strings.Split(text, " ")
	if len(words) != 3 {
		return Redirect{}
	}
	slot, err := strconv.Atoi(words[1])
	colon := strings.LastIndexByte(words[2], ':')
	if err != nil || slot < 0 || slot >= slotmap.Slots || colon < 0 {
		return Redirect{}
	}
	host, port := strings.Trim(words[2][:colon], "[]"), words[2][colon+1:]
	if host == "?" || port == "0" {
		return Redirect{Kind: Later} // only discovery can find that node
	}
	if host == "" {
		host, _, _ = net.SplitHostPort(from)
	}
	redirect.Slot, redirect.Addr = slot, net.JoinHostPort(host, port)
	return redirect
}

// meaning says why the reply was a redirect, in words on which no client retries.
func (r Redirect) meaning(reply resp.Error) string {
	for _, later := range laterReplies {
		if strings.Contains(string(reply), later.prefix) {
			return later.meaning
		}
	}
	if r.Kind == NoRedirect {
		return string(reply)
	}
	return "the nodes do not agree on who owns it"
}

// Follow learns what a verdict teaches, and says where to try next. An empty address means where the target is now.
//
// A script can make up any reply. A redirect of one therefore changes no map, and leads only to a known node: the
// caller's password goes wherever it points.
func (c *Cluster) Follow(verdict Verdict, script bool) Place {
	to := verdict.Redirect
	if to.Kind != NoRedirect {
		metrics.Redirects.WithLabelValues([...]string{Moved: "moved", Ask: "ask", Later: "tryagain"}[to.Kind]).Inc()
	}
	switch {
	case verdict.Action == Fail && to.Kind == NoRedirect:
		return Place{}
	case to.Kind == NoRedirect || to.Kind == Later || script && !c.known(to.Addr):
		c.Suspect()
		return Place{}
	case to.Kind == Ask:
		return Place{Addr: to.Addr, Asking: true}
	case script:
		c.Suspect()
		return Place{Addr: to.Addr}
	default:
		c.Moved(to.Slot, to.Addr)
		return Place{}
	}
}

func (c *Cluster) known(addr string) bool {
	node, _ := c.Map().Find(addr)
	return node.Addr != ""
}

// Pause waits for RetryPause, or fails with the reason why ctx ended.
func Pause(ctx context.Context) error {
	pause.For(ctx, RetryPause)
	return context.Cause(ctx)
}

// FirstError gives the error of a request whose own reply is last, when an ASKING, a MULTI or a queued command before it
// was answered with early, if that is not empty.
func FirstError(early, last resp.Error) resp.Error {
	switch {
	case early == "":
		return last
	case last.Code() == "EXECABORT" && ParseRedirect(early, "").Kind == NoRedirect && !strings.Contains(string(early), "'asking'"):
		return ExecAbort(early)
	default:
		return early
	}
}
