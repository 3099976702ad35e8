package nodes

import (
	"io"
	"strings"
	"testing"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap/discovery"
)

func TestRedirectsAreToldFromOtherErrors(t *testing.T) {
	later := Redirect{Kind: Later}
	for reply, want := range map[resp.Error]Redirect{
		"MOVED 12 127.0.0.2:7000":         {Moved, 12, "127.0.0.2:7000"},
		"ASK 16383 node.example:7000":     {Ask, 16383, "node.example:7000"},
		"MOVED 1 ::1:7000":                {Moved, 1, "[::1]:7000"},
		"MOVED 1 :7001":                   {Moved, 1, "127.0.0.9:7001"},
		"MOVED 1 ?:7000":                  later,
		"MOVED 1 127.0.0.2:0":             later,
		"CLUSTERDOWN The cluster is down": later,
		"EXECABORT Transaction discarded because of: LOADING Redis is loading the dataset in memory": later,
		"MOVED 16384 127.0.0.2:7000": {},
		"MOVED house":                {},
		"TRYAGAIN tomorrow":          {},
		"ERR MOVED 1 127.0.0.2:7000": {},
	} {
		if got := ParseRedirect(reply, "127.0.0.9:7000"); got != want {
			t.Errorf("%q gives %+v; want %+v", reply, got, want)
		}
	}
}

func TestAScriptCannotSendTheProxyToAnUnknownAddress(t *testing.T) {
	nodes := New(discovery.New(discovery.Config{Seeds: []string{"127.0.0.1:1"}}), link.Config{})
	for _, kind := range []RedirectKind{Moved, Ask} {
		if to := nodes.Follow(Verdict{Action: Resend, Redirect: Redirect{kind, 7, "127.0.0.2:7000"}}, true); to.Addr != "" || nodes.Map().Owner(7) >= 0 {
			t.Errorf("kind %d leads to %q, and the slot's owner is %d", kind, to.Addr, nodes.Map().Owner(7))
		}
	}
}

func TestATimeoutHasNoWordThatClientsRetryOn(t *testing.T) {
	causes := []resp.Error{"MOVED 1 127.0.0.2:7000", "ASK 1 127.0.0.2:7000"}
	for _, later := range laterReplies {
		causes = append(causes, resp.Error(later.prefix))
	}
	for _, cause := range causes {
		if got := resp.Error(TimedOut(1, cause).Error()); got.Code() != "ERR" || strings.Contains(string(got), cause.Code()) {
			t.Errorf("%q gives %q", cause, got)
		}
	}
}

func TestAnErrorsFactsDoNotComeFromItsText(t *testing.T) {
	broken := &link.Error{Addr: "127.0.0.2:7000", Err: io.EOF}
	unknown, unserved := UnknownOutcome(broken), TimedOut(1, broken)
	if !MayHaveRun(unknown) || NotRun(unknown) || !NotRun(unserved) || SilentNode(unserved) != broken.Addr {
		t.Errorf("%q and %q are misread", unknown, unserved)
	}
	for _, err := range []error{unknown, unserved} {
		if echo := resp.Error(err.Error()); MayHaveRun(echo) || NotRun(echo) || SilentNode(echo) != "" {
			t.Errorf("%q is believed when a client has written it", echo)
		}
	}
}
