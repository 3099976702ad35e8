package link

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/bitspan/bitspan/internal/resp"
)

// Identity is who a link is logged in as. The zero value is a client that sent no AUTH.
type Identity struct {
	User, Password string
	kind           identityKind
}

type identityKind uint8

const (
	caller identityKind = iota
	own                 // the proxy's user, whose password is looked up when a link is made
	guest               // not logged in: a link on which logins are tried
)

// Guest is the login of a link on which logins are tried.
func Guest() Login { return Login{Identity: Identity{kind: guest}} }

// IsOwn reports whether it is the proxy's own user.
func (i Identity) IsOwn() bool { return i.kind == own }

// Name is the identity's ACL user.
func (i Identity) Name() string {
	if i.User == "" {
		return "default"
	}
	return i.User
}

// Credentials are the arguments of the AUTH that gave a client this identity.
func (i Identity) Credentials() resp.Args {
	if i.User == "" {
		return nil
	}
	return resp.Command(i.User, i.Password)
}

// String keeps the password out of logs.
func (i Identity) String() string {
	if i.kind == own {
		return "the proxy's own user"
	}
	return "user " + i.Name()
}

// Login is all the state of a link that its commands depend on. Links with equal logins are interchangeable.
type Login struct {
	Identity Identity
	Proto    resp.Proto
	// DB is the database. Only Valkey has more than 0 in a cluster.
	DB int
	// Replica lets a replica answer reads. Without it, a demoted primary redirects them and serves nothing stale.
	Replica bool
	// Patient gives a silent replica the whole timeout, for reads that have no primary to fall back on.
	Patient bool
	// Keyless is for a link that the proxy's Membership need not govern: it carries no client's keys. It gets Name, if
	// that is not empty.
	Keyless bool
	Name    string
}

// Own is the login of the proxy's own user. A caller's script must never run under it, nor any step of a command
// that the ACL has not allowed.
func Own(proto resp.Proto) Login { return Login{Identity: Identity{kind: own}, Proto: proto} }

// Own is the login for the steps of a client's commands: the proxy's own user, in the client's protocol and database.
func (l Login) Own() Login { return Login{Identity: Identity{kind: own}, Proto: l.Proto, DB: l.DB} }

// LoginError is a node's refusal of a login.
type LoginError struct {
	Login Login
	Addr  string
	Reply resp.Error
}

func (e *LoginError) Error() string {
	return fmt.Sprintf("node %s refused the login of %s: %s", e.Addr, e.Login.Identity, e.Reply)
}

// connect dials a node and logs in. wrap may put a layer of its own beneath TLS. Since the node has answered by then,
// no command is ever handed to one that was frozen from the start.
func (d *Dialer) connect(ctx context.Context, addr string, login Login, wrap func(*net.TCPConn) net.Conn) (net.Conn, error) {
	conn, err := d.config.dial(ctx, addr, wrap)
	if err != nil {
		return nil, err
	}
	if err = d.logIn(ctx, conn, addr, login); err == nil && login.Replica {
		err = d.config.Vouch(ctx, addr)
	}
	if err == nil && d.governs(login) {
		err = d.membership.Admit(ctx, addr)
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

func (d *Dialer) logIn(ctx context.Context, conn net.Conn, addr string, login Login) error {
	user, password := login.Identity.User, login.Identity.Password
	switch login.Identity.kind {
	case guest:
		return nil
	case own:
		user, password = d.config.Credentials()
		if user == "" && password != "" {
			user = "default"
		}
	case caller:
	}
	hello := resp.Command("HELLO", int(login.Proto))
	if user != "" {
		hello = append(hello, resp.Command("AUTH", user, password)...)
	}
	name := login.Name
	if d.governs(login) {
		name = d.membership.Name()
	}
	if name != "" {
		hello = append(hello, resp.Command("SETNAME", name)...)
	}
	wire, replies := resp.AppendCommand(nil, hello), 1
	if login.Replica {
		wire, replies = resp.AppendCommand(wire, resp.Command("READONLY")), replies+1
	}
	if login.DB != 0 {
		wire, replies = resp.AppendCommand(wire, resp.Command("SELECT", login.DB)), replies+1
	}

	if err := conn.SetDeadline(time.Now().Add(dialTimeout)); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := conn.Write(wire); err != nil {
		return err
	}
	in := resp.NewReader(conn)
	for range replies {
		reply, err := in.Value(nil)
		if err != nil {
			return err
		}
		if reply.Err() == nil {
			continue
		}
		switch refusal := resp.Error(reply.Bytes()); refusal.Code() {
		case "WRONGPASS", "NOAUTH", "NOPERM":
			return &LoginError{login, addr, refusal}
		default: // such as too many clients, which passes
			return fmt.Errorf("the node said: %s", refusal.Error())
		}
	}
	return conn.SetDeadline(time.Time{})
}
