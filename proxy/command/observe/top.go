package observe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/metrics/activity"
	"github.com/bitspan/bitspan/proxy/nodes/acl"
	"github.com/bitspan/bitspan/proxy/nodes/peers"
)

const (
	defaultTop, maxTop = 10, 100
	// reported is how many keys and clients each proxy tells of. A key's commands may be spread over all proxies.
	reported = 4 * maxTop
)

type ranking struct{ Keys, Clients []activity.Share }

type top struct{ topic *peers.Topic[none, ranking] }

func newTop(config Config) top {
	return top{peers.NewTopic(config.Network, "top", func(context.Context, none) (ranking, error) {
		keys, clients := config.Log.Top()
		return ranking{keys, clients}.first(reported), nil
	})}
}

type keyID struct {
	key      string
	slot, db int
}

func keyOf(s activity.Share) keyID    { return keyID{s.Key, s.Slot, s.DB} }
func clientOf(s activity.Share) int64 { return s.ID }

func (r ranking) first(count int) ranking {
	return ranking{rank(r.Keys, keyOf, clientOf, count), rank(r.Clients, clientOf, keyOf, count)}
}

// rank adds up the shares of each subject, names its main partner, and gives the count greatest.
func rank[S, P comparable](shares []activity.Share, subject func(activity.Share) S, partner func(activity.Share) P, count int) []activity.Share {
	type pair struct {
		subject S
		partner P
	}
	sums, pairs, main := map[S]int64{}, map[pair]int64{}, map[S]activity.Share{}
	for _, share := range shares {
		p := pair{subject(share), partner(share)}
		sums[p.subject] += share.Commands
		pairs[p] += share.Commands
		share.Commands = pairs[p]
		if share.Commands > main[p.subject].Commands {
			main[p.subject] = share
		}
	}
	var ranked []activity.Share
	for s, share := range main {
		share.Commands = sums[s]
		ranked = append(ranked, share)
	}
	slices.SortFunc(ranked, func(a, b activity.Share) int {
		return cmp.Or(cmp.Compare(b.Commands, a.Commands), cmp.Compare(a.Key, b.Key), cmp.Compare(a.ID, b.ID))
	})
	return ranked[:min(len(ranked), count)]
}

func (t top) handle(run *engine.Run, call *client.Call) ([]byte, error) {
	count := int64(defaultTop)
	if len(call.Args) > 2 {
		return nil, client.ErrSyntax
	} else if len(call.Args) == 2 {
		count, _ = resp.ParseInt(call.Args[1])
		if count < 1 || count > maxTop {
			return nil, fmt.Errorf("the count must be from 1 to %d", maxTop)
		}
	}
	var all ranking
	if err := run.Work(func(ctx context.Context) error {
		answers, err := t.topic.AskAll(ctx, true)
		for _, answer := range answers {
			all.Keys, all.Clients = append(all.Keys, answer.Keys...), append(all.Clients, answer.Clients...)
		}
		all = all.first(int(count))
		return err
	}); err != nil {
		return nil, err
	}
	restriction := run.CheckUnrestricted()
	if restriction != nil && !errors.Is(restriction, acl.ErrRestricted) {
		return nil, restriction
	}

	var lines []string
	for i, share := range slices.Concat(all.Keys, all.Clients) {
		key, err := describeKey(run, share, restriction != nil)
		if err != nil {
			return nil, err
		}
		sender := fmt.Sprintf("id=%d addr=%s name=%s user=%s", share.ID, share.Addr, share.Name, share.User)
		if i < len(all.Keys) {
			lines = append(lines, fmt.Sprintf("key commands=%d %s %s", share.Commands, key, sender))
		} else {
			lines = append(lines, strings.TrimSpace(fmt.Sprintf("client commands=%d %s %s", share.Commands, sender, key)))
		}
	}
	return call.Login.Proto.Encode(lines), nil
}

// describeKey hides the name of a key whose existence the caller may not learn.
func describeKey(run *engine.Run, share activity.Share, restricted bool) (string, error) {
	if share.Slot < 0 {
		return "", nil
	}
	name := share.Key
	if name == "" || strings.ContainsFunc(name, func(c rune) bool { return c <= ' ' || c > '~' || c == '"' || c == '(' }) {
		name = string(activity.AppendQuoted(nil, []byte(name)))
	}
	if share.Truncated {
		name += "(truncated)"
	}
	if restricted {
		err := run.Check(resp.Command("EXISTS", share.Key))
		if refusal, _ := errors.AsType[resp.Error](err); refusal.Code() == "NOPERM" {
			name = "(hidden)"
		} else if err != nil {
			return "", err
		}
	}
	if share.DB != 0 {
		name += fmt.Sprint(" db=", share.DB)
	}
	m := run.Map()
	return fmt.Sprintf("key=%s slot=%d shard=%d node=%s", name, share.Slot, m.Owner(share.Slot), m.Primary(share.Slot)), nil
}
