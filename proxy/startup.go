package proxy

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/bitspan/bitspan/internal/pause"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
	"github.com/bitspan/bitspan/proxy/nodes/link"
	"github.com/bitspan/bitspan/slotmap/discovery"
)

const (
	findEvery    = 200 * time.Millisecond
	remindEvery  = 10 * time.Second
	catalogEvery = 30 * time.Second
)

// neededRights are samples of what the proxy's own user has to be allowed.
var neededRights = []string{
	"COMMAND", "INFO", "ACL GETUSER default", "CLIENT TRACKING ON", "ASKING", "READONLY", "MULTI", "EXEC", "WATCH k",
	"GET k", "SET k v", "EXISTS k", "UNLINK k", "BITOP OR k k", "DUMP k", "RESTORE k 0 v", "EVAL s 1 k", "SUBSCRIBE c",
	"GETRANGE k 0 1", "STRLEN k", "TYPE k", "SCAN 0", "SMEMBERS k", "HSET k f v", "BLPOP k 0", "XREAD STREAMS k 0", "CLUSTER NODES",
	"ROLE", "RESET", "CLIENT LIST", "CLIENT KILL ID 1", "SSUBSCRIBE c", "SPUBLISH c m", "HGETALL k", "HDEL k f", "EVAL_RO s 0",
}

var (
	errRights  = errors.New("the proxy's own user lacks a right")
	errMissing = errors.New("the nodes lack a command that the proxy needs")
)

// followCatalog makes the proxy ready, and then keeps its command table current.
func (p *Proxy) followCatalog(ctx context.Context) error {
	var reminded time.Time
	for err := p.findCluster(ctx); err != nil; err = p.findCluster(ctx) {
		if advice := fatalAdvice(err); advice != "" {
			return fmt.Errorf("%w; %s", err, advice)
		}
		if time.Since(reminded) > remindEvery && ctx.Err() == nil {
			reminded = time.Now()
			p.config.Logger.Warn("waiting for the cluster; if it is running, check --cluster and --cluster-tls", "error", err)
		}
		if !pause.For(ctx, findEvery) {
			return nil
		}
	}
	p.config.Logger.Info("ready", "listen", p.config.Listener.Addr().String(), "shards", len(p.nodes.Map().Shards()), "version", p.config.Version)
	for pause.For(ctx, catalogEvery) {
		if err := p.catalog.Load(ctx); err != nil && ctx.Err() == nil {
			p.config.Logger.Warn("keeping the last command table", "error", err)
		}
	}
	return nil
}

func (p *Proxy) findCluster(ctx context.Context) error {
	if err := p.nodes.Refresh(ctx); err != nil {
		return err
	}
	if err := p.checkOwnRights(ctx); err != nil {
		return err
	}
	return p.catalog.Load(ctx)
}

// fatalAdvice says what to do about an error that waiting will not cure, and is empty for any other.
func fatalAdvice(err error) string {
	_, refused := errors.AsType[*link.LoginError](err)
	switch {
	case errors.Is(err, discovery.ErrNotCluster):
		return "give --cluster a node with cluster-enabled yes, or try `bitspan dev`, which starts a cluster"
	case errors.Is(err, discovery.ErrTooOld):
		return "bitspan needs Redis 7.0+ or Valkey, so upgrade the cluster"
	case errors.Is(err, discovery.ErrAuth) || refused:
		return "check --cluster-user, and --cluster-password-file or BITSPAN_CLUSTER_PASSWORD"
	case errors.Is(err, errRights):
		return "grant it `~* &* +@all` on every node, or name another with --cluster-user"
	case errors.Is(err, errMissing):
		return "enable it on every node; docs/proxy.md lists all that are needed"
	default:
		return ""
	}
}

func (p *Proxy) checkOwnRights(ctx context.Context) error {
	user, _ := p.config.Nodes.Credentials()
	questions := make([]resp.Args, len(neededRights))
	for i, sample := range neededRights {
		questions[i] = acl.DryRun(link.Identity{User: user}, resp.Command(strings.Fields(sample)))
	}
	// Any other link would wait for the proxy to join its node, which needs these rights.
	login := link.Own(resp.RESP2)
	login.Keyless = true
	replies, err := p.nodes.Do(ctx, nodes.Request{Target: nodes.To(nodes.AnyNode), Login: login, Pipeline: questions})
	for i, reply := range replies.Elems() {
		switch {
		case reply.Kind() == resp.Bulk || reply.Code() == "NOPERM":
			return fmt.Errorf("%w: %s", errRights, reply.Text())
		case reply.Err() == nil:
		case strings.HasPrefix(reply.Text(), "ERR Command '"): // DRYRUN's words for one that it does not know
			return fmt.Errorf("%w, as in %s: %s", errMissing, neededRights[i], reply.Text())
		case nodes.ParseRedirect(resp.Error(reply.Text()), "").Kind == nodes.Later:
			return reply.Err()
		default:
			return fmt.Errorf("%w, ACL DRYRUN: %s", errMissing, reply.Text())
		}
	}
	return err
}

// whenReady adds a job that starts once the cluster has been found.
func (p *Proxy) whenReady(job func(context.Context)) {
	p.background = append(p.background, func(ctx context.Context) {
		select {
		case <-p.Ready():
			job(ctx)
		case <-ctx.Done():
		}
	})
}
