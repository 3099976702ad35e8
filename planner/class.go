package planner

import (
	"slices"
	"strings"
)

// Class groups commands by what the proxy promises about them. A command of
// any class whose keys share a slot behaves exactly as on one Redis.
type Class uint8

const (
	// ClassOneSlot needs its keys, usually one, in one slot.
	ClassOneSlot Class = iota
	// ClassGather reads many slots, and writes one or none.
	ClassGather
	// ClassIndependent treats each key on its own, and is split by slot.
	ClassIndependent
	// ClassWait takes from the first of many keys that has something.
	ClassWait
	// ClassAllOrNothing writes many slots, and crosses them only under Split.
	ClassAllOrNothing
	// ClassScript runs a script, whose keys must share a slot.
	ClassScript
	// ClassKeyspace goes to every shard.
	ClassKeyspace
	// ClassTransaction is MULTI and its kin.
	ClassTransaction
	// ClassPubSub publishes or subscribes.
	ClassPubSub
	// ClassConnection is about the proxy's own clients.
	ClassConnection
	// ClassServer has no keys, and one node or the proxy answers it.
	ClassServer
	// ClassRefused is never run.
	ClassRefused

	// ClassCount is the number of classes.
	ClassCount = iota
)

// String returns the class's name as a metric's label.
func (c Class) String() string {
	return [ClassCount]string{
		"one_slot", "gather", "independent", "wait", "all_or_nothing", "script",
		"keyspace", "transaction", "pubsub", "connection", "server", "refused",
	}[c]
}

// listing gives commands their class, and their kind when their keys share a
// slot. A name such as "cluster|*" stands for the subcommands not listed.
type listing struct {
	class  Class
	kind   Kind
	names  string
	reason string
}

func refused(reason, names string) listing { return listing{ClassRefused, Refused, names, reason} }

// listings has every command but those with one key, which route themselves.
var listings = []listing{
	{class: ClassOneSlot, kind: Planned, names: "bitspan.scan"},
	{class: ClassGather, kind: Forward, names: `bitop copy lcs pfcount pfmerge sort georadius georadiusbymember geosearchstore
		sdiff sdiffstore sinter sintercard sinterstore sunion sunionstore
		zdiff zdiffstore zinter zintercard zinterstore zrangestore zunion zunionstore`},
	{class: ClassGather, kind: Planned, names: "bitspan.count bitspan.retention"},
	{class: ClassIndependent, kind: Forward, names: "del exists mget mset touch unlink"},
	{class: ClassWait, kind: Forward, names: "lmpop zmpop xread xreadgroup"},
	{class: ClassWait, kind: Planned, names: "blmpop blpop brpop bzmpop bzpopmax bzpopmin"},
	{class: ClassAllOrNothing, kind: Forward, names: "lmove msetex msetnx rename renamenx rpoplpush smove"},
	{class: ClassAllOrNothing, kind: Planned, names: "blmove brpoplpush"},
	{class: ClassScript, kind: Forward, names: "eval eval_ro evalsha evalsha_ro fcall fcall_ro"},
	{class: ClassKeyspace, kind: Planned, names: `dbsize flushall flushdb info keys randomkey scan wait waitaof
		config|get config|resetstat config|rewrite config|set slowlog|get slowlog|len slowlog|reset
		acl|deluser acl|load acl|log acl|save acl|setuser bgrewriteaof bgsave lastsave save memory|purge memory|stats
		script|exists script|flush script|kill script|load
		function|delete function|flush function|kill function|load function|restore function|stats`},
	{class: ClassTransaction, kind: Local, names: "discard exec multi unwatch watch"},
	{class: ClassPubSub, kind: Forward, names: "publish spublish"},
	{class: ClassPubSub, kind: Planned, names: "pubsub|channels pubsub|numpat pubsub|numsub pubsub|shardchannels pubsub|shardnumsub"},
	{class: ClassPubSub, kind: Local, names: "psubscribe punsubscribe ssubscribe subscribe sunsubscribe unsubscribe"},
	{class: ClassConnection, kind: Local, names: `auth echo hello ping quit reset select
		client|caching client|getname client|getredir client|id client|info client|kill client|list client|reply
		client|setinfo client|setname client|tracking client|trackinginfo client|unblock`},
	{class: ClassServer, kind: Forward, names: `lolwut time module|list function|dump function|list
		acl|cat acl|dryrun acl|genpass acl|getuser acl|list acl|users acl|whoami`},
	{class: ClassServer, kind: Planned, names: `bitspan.explain bitspan.status role
		command command|count command|docs command|getkeys command|getkeysandflags command|info command|list`},

	refused(noClusterSupport, "asking cluster|* cluster|help clusterscan readonly readwrite restore-asking trimslots"),
	refused("it would change the cluster's replication", "failover psync replconf replicaof slaveof sync"),
	refused("a cluster has only database 0", "move swapdb"),
	refused("it would move keys behind the cluster's back; use DUMP and RESTORE", "migrate"),
	refused("it would act on a link to a node that other clients share",
		"client|capa client|import-source client|no-evict client|no-touch script|debug"),
	refused("it is about one node, so send it to that node", `client|pause client|unpause commandlog|* debug hotkeys|* latency|*
		memory|doctor memory|malloc-stats module|load module|loadex module|unload monitor pfselftest script|show shutdown`),
}

// noClusterSupport is what a standalone Redis says. Clients match on it.
const noClusterSupport = "This instance has cluster support disabled"

var listed = func() map[string]*listing {
	byName := map[string]*listing{}
	for i := range listings {
		for _, name := range strings.Fields(listings[i].names) {
			byName[name] = &listings[i]
		}
	}
	return byName
}()

var (
	// COMMAND hides the flag that these have: they replicate without being writes.
	unflaggedWrites = strings.Fields("eval evalsha fcall publish spublish")
	primaryOnly     = strings.Fields(`hscan sscan zscan sort_ro touch evalsha_ro memory|usage
		object|encoding object|freq object|idletime object|refcount`)
	syntaxes = map[string]syntax{
		"sort": syntaxSort, "georadius": syntaxGeoradius, "georadiusbymember": syntaxGeoradius,
		"xread": syntaxStreams, "xreadgroup": syntaxStreams, "setbit": syntaxSetbit, "bitfield": syntaxBitfield,
	}
	merges = map[string]Merge{
		"mget": MergeArray, "mset": MergeOK, "del": MergeSum, "unlink": MergeSum, "exists": MergeSum, "touch": MergeSum,
	}
)

// classify adds what COMMAND does not say.
func (c *Command) classify() {
	c.arityError = "ERR wrong number of arguments for '" + c.Name + "' command"
	c.syntax, c.merge = syntaxes[c.Name], merges[c.Name]

	entry := c.listing()
	c.Class, c.kind, c.Reason = entry.class, entry.kind, entry.reason
	c.Script = c.Class == ClassScript
	c.Write = c.Write || slices.Contains(unflaggedWrites, c.Name)
	c.ReadOnly = c.ReadOnly && len(c.keySpecs) > 0 && c.kind != Refused
	c.PrimaryOnly = slices.Contains(primaryOnly, c.Name)

	switch {
	case c.Reason == noClusterSupport:
		c.refusal, c.keySpecs = "ERR "+noClusterSupport, nil
	case c.kind == Refused:
		c.refusal, c.keySpecs = "ERR bitspan does not run "+c.Title()+": "+c.Reason, nil
	case c.hasOneKey():
		c.onlyKey = c.keySpecs[0].start
	}
}

func (c *Command) listing() listing {
	parent, word, _ := strings.Cut(c.Name, "|")
	switch {
	case listed[c.Name] != nil:
		return *listed[c.Name]
	case word == "help", c.IsContainer():
		return listing{class: ClassServer, kind: Forward}
	case listed[parent+"|*"] != nil:
		return *listed[parent+"|*"]
	}
	c.Unlisted = !c.hasOneKey() || c.Blocking
	switch {
	case len(c.keySpecs) == 0:
		return refused("it has no key to route by, and one node's answer may be partial", "")
	case c.Blocking:
		return listing{class: ClassOneSlot, kind: Planned}
	}
	return listing{class: ClassOneSlot, kind: Forward}
}

func (c *Command) hasOneKey() bool {
	if len(c.keySpecs) != 1 || c.syntax == syntaxSort {
		return false
	}
	spec := c.keySpecs[0]
	return spec.keyword == "" && !spec.counted && spec.last == 0 && spec.start > 0 && spec.start < max(c.Arity, -c.Arity)
}

// IsContainer reports whether the command only groups subcommands, as CLIENT does.
func (c *Command) IsContainer() bool { return c.subcommands != nil && c.Arity == -2 }
