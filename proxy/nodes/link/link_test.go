package link

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/bitspan/bitspan/internal/memory"
	"github.com/bitspan/bitspan/internal/reactor"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/slotmap/discovery"
)

// rig is a link whose node is the test.
type rig struct {
	*Link
	node net.Conn
	in   *resp.Reader
	// outcomes gets what each waiter is told.
	outcomes chan string
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func listen(t *testing.T) (net.Listener, *Dialer) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	return listener, NewDialer(discovery.New(discovery.Config{}), Config{Timeout: time.Minute})
}

// newRig has send queue requests on a new link, and accepts its connection.
func newRig(t *testing.T, login Login, send func(*rig)) *rig {
	listener, dialer := listen(t)
	loop, err := reactor.New()
	check(t, err)
	go func() { _ = loop.Run() }()
	t.Cleanup(func() { loop.Post(loop.Stop) })
	r := &rig{outcomes: make(chan string, 16)}
	loop.Post(func() {
		r.Link = NewPool(t.Context(), loop, 1, dialer, Events{Ended: func(*Link, bool) {}}).Group(login).To(listener.Addr().String())
		send(r)
	})
	r.node, err = listener.Accept()
	check(t, err)
	t.Cleanup(func() { _ = r.node.Close() })
	r.in = resp.NewReader(r.node)
	return r
}

// serve reads some commands, and then writes byte by byte.
func (r *rig) serve(t *testing.T, commands int, replies string) {
	for range commands {
		_, err := r.in.Value(nil)
		check(t, err)
	}
	for i := range len(replies) {
		_, err := r.node.Write([]byte{replies[i]})
		check(t, err)
	}
}

func (r *rig) expect(t *testing.T, outcomes ...string) {
	t.Helper()
	for _, want := range outcomes {
		if got := <-r.outcomes; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func (r *rig) sending() Sending { return Sending{Waiter: &recorder{outcomes: r.outcomes}} }

type recorder struct {
	outcomes chan<- string
	reply    []byte
}

func (w *recorder) Receive(piece []byte, last bool, early resp.Error) {
	w.reply = append(w.reply, piece...)
	if last {
		w.outcomes <- string(w.reply) + string(early)
	}
}

func (w *recorder) Lost(err error) {
	if broken, ok := errors.AsType[*Error](err); ok {
		w.outcomes <- fmt.Sprint("sent: ", broken.Sent)
	} else {
		w.outcomes <- fmt.Sprintf("%T", err)
	}
}

// sendPastTheKernel queues a request that the kernel's buffers cannot take whole, between two small ones.
func sendPastTheKernel(r *rig) {
	r.SendCommand(r.sending(), resp.Command("INCR", "a"))
	r.SendCommand(r.sending(), resp.Command("MSET", slices.Repeat(resp.Args{make([]byte, 1<<20)}, 256)))
	r.SendCommand(r.sending(), resp.Command("INCR", "c"))
}

func TestOnlyARequestThatHasLeftWholeCountsAsSent(t *testing.T) {
	r := newRig(t, Guest(), sendPastTheKernel)
	r.serve(t, 1, "")
	check(t, r.node.Close())
	r.expect(t, "sent: true", "sent: false", "sent: false")
}

func TestAReplyToHalfARequestEndsTheLink(t *testing.T) {
	r := newRig(t, Guest(), sendPastTheKernel)
	r.serve(t, 1, ":1\r\n-ERR Protocol error\r\n")
	r.expect(t, ":1\r\n", "sent: false", "sent: false")
}

func TestNothingIsSentBeforeTheLoginIsAccepted(t *testing.T) {
	for refusal, want := range map[string]string{"-WRONGPASS no": "*link.LoginError", "-ERR max number of clients reached": "sent: false"} {
		r := newRig(t, Login{Proto: resp.RESP2}, func(r *rig) { r.SendCommand(r.sending(), resp.Command("INCR", "a")) })
		r.serve(t, 1, refusal+"\r\n")
		r.expect(t, want)
		if command, err := r.in.Value(nil); err == nil {
			t.Errorf("the node got %q", command)
		}
	}
}

func TestEachWaiterGetsItsOwnReplyAndTheFirstErrorBeforeIt(t *testing.T) {
	r := newRig(t, Guest(), func(r *rig) {
		how := r.sending()
		how.Asking = true
		r.SendMulti(how, []resp.Args{resp.Command("A"), resp.Command("B")})
		r.SendCommand(r.sending(), resp.Command("C"))
	})
	r.serve(t, 6, "+OK\r\n+OK\r\n-ERR a\r\n-ERR b\r\n-EXECABORT\r\n*1\r\n$1\r\nc\r\n")
	r.expect(t, "-EXECABORT\r\nERR a", "*1\r\n$1\r\nc\r\n")
}

// amidMessages answers a batch of two commands, of which the first subscribes.
const amidMessages = ">1\r\n+before\r\n:2\r\n>1\r\n+after\r\n%0\r\n"

var subscribeAndRead = []resp.Args{resp.Command("SUBSCRIBE", "a"), resp.Command("STRLEN", "b")}

func TestALinkThatListensTellsMessagesFromReplies(t *testing.T) {
	r := newRig(t, Guest(), func(r *rig) {
		r.Listen(func(message resp.Value) { r.outcomes <- message.Elems()[0].Text() })
		r.Do(subscribeAndRead, func(replies []resp.Value, err error) { r.outcomes <- fmt.Sprintf("%s %v", replies, err) })
	})
	r.serve(t, 3, amidMessages)
	r.expect(t, "before", "after", "[:2\r\n] <nil>")
}

func TestAPushGivesEachReplyInItsPlaceAmongTheMessages(t *testing.T) {
	listener, dialer := listen(t)
	r := &rig{outcomes: make(chan string, 16)}
	go func() {
		push, err := dialer.OpenPush(t.Context(), listener.Addr().String(), Guest())
		if err != nil {
			close(r.outcomes)
			return
		}
		go func() {
			_ = push.Listen(memory.New(64<<20), func(message resp.Value) { r.outcomes <- message.Elems()[0].Text() })
		}()
		for range 2 {
			replies, err := push.DoEach(func(_ int, reply resp.Value) { r.outcomes <- reply.Text() }, subscribeAndRead...)
			r.outcomes <- fmt.Sprintf("%s %T", replies, err)
		}
	}()
	node, err := listener.Accept()
	check(t, err)
	r.node, r.in = node, resp.NewReader(node)
	r.serve(t, 3, amidMessages)
	r.serve(t, 3, "")
	check(t, node.Close())
	r.expect(t, "before", "2", "after", "[:2\r\n] <nil>", "[] *link.Error")
}
