package planner

import (
	"strings"

	"github.com/bitspan/bitspan/internal/resp"
)

// Traits is what the proxy knows of a command beyond what COMMAND says. Nothing else compares a command's name.
type Traits struct {
	Class Class
	// Reason says why a command of ClassRefused is refused.
	Reason string
	ACL    ACL
	Verb   Verb
	// Takes says how a command that runs or loads a script names it.
	Takes Takes

	// AllKeys marks a command that reads or writes every key, and names none.
	AllKeys bool
	// Early marks one that the later commands of its transaction may need, such as SCRIPT LOAD.
	Early bool
	// AsCaller marks one whose keys or commands the ACL judges only as it runs, so that it must run as its caller.
	AsCaller bool
	// Repeatable marks a write that leaves the same data however often it runs.
	Repeatable bool
	// PrimaryOnly marks a read whose meaning depends on the node that serves it, such as an HSCAN cursor.
	PrimaryOnly bool
	// NullIsMiss marks a read whose null reply means that its key is missing.
	NullIsMiss bool
	// ForSubscribers marks one that a RESP2 subscriber may send.
	ForSubscribers bool

	kind   Kind // when the keys share a slot
	syntax syntax
	merge  Merge
	// writes marks one that writes or replicates although COMMAND does not say so.
	writes bool
	// trueKeys are those of a module's command that declares only its first, in some release. It opens the others on
	// whichever node runs it, and takes those elsewhere for missing.
	trueKeys []KeySpec
	// standIns do or reveal the same as one of the proxy's own commands, which the ACL does not know.
	standIns []resp.Args
}

// ACL says when Redis's ACL is asked about a command that no node gets from its caller.
type ACL uint8

const (
	// ACLFirst asks before the command's handler runs.
	ACLFirst ACL = iota
	// ACLBeside asks along with its first reads. It suits a handler that has no effect but its steps.
	ACLBeside
	// ACLByHandler leaves it to the handler, which asks by itself or runs as the caller.
	ACLByHandler
	// ACLNone is for what every client may do.
	ACLNone
)

// Takes is what a command's first argument is, after its subcommand if it has one.
type Takes uint8

// The ways to name a script. A library's source is the last argument.
const (
	TakesSource Takes = iota + 1
	TakesSHA
	TakesFunction
	TakesLibrary
)

// Verb names the commands that a session has to know, because they govern how it reads the next ones.
type Verb uint8

// The verbs. Any other command has none.
const (
	NoVerb Verb = iota
	VerbMulti
	VerbExec
	VerbDiscard
	VerbWatch
	VerbQuit
	VerbReset
	VerbLogin
	VerbSelect
	VerbPing
	VerbEcho
	VerbReply
	VerbCaching
)

// row gives some commands their traits. A name such as "cluster|*" stands for the subcommands that have no row.
type row struct {
	names string
	Traits
}

func refused(reason string) Traits { return Traits{Class: ClassRefused, kind: Refused, Reason: reason} }

// own completes the traits of one of the proxy's commands on keys.
func own(asked string, t Traits) Traits {
	t.Class, t.kind, t.ACL, t.standIns = ClassGather, Planned, ACLBeside, standIns(asked)
	return t
}

// noClusterSupport is what a standalone Redis says. Clients match on it.
const noClusterSupport = "This instance has cluster support disabled"

// rows has every command but the ordinary ones with one key, which route themselves.
var rows = []row{
	{"get", Traits{NullIsMiss: true}},
	{"move", Traits{}}, // it needs Valkey's databases, and any other node says so
	{"setbit", Traits{syntax: syntaxSetbit}},
	{"bitfield", Traits{syntax: syntaxBitfield}},
	{"hscan sscan zscan memory|usage object|encoding object|freq object|idletime object|refcount", Traits{PrimaryOnly: true}},

	{`bitop copy lcs pfcount pfmerge geosearchstore sdiff sdiffstore sinter sintercard sinterstore sunion sunionstore
		zdiff zdiffstore zinter zintercard zinterstore zrangestore zunion zunionstore`, Traits{Class: ClassGather, ACL: ACLBeside}},
	{"sort", Traits{Class: ClassGather, ACL: ACLBeside, syntax: syntaxSort}},
	{"sort_ro", Traits{ACL: ACLBeside, syntax: syntaxSort, PrimaryOnly: true}},
	{"georadius georadiusbymember", Traits{Class: ClassGather, ACL: ACLBeside, syntax: syntaxGeoradius}},
	{"bitspan.count bitspan.retention", own("BITCOUNT key", Traits{})},
	{"bitspan.query", own("BITOP NOT key key, BITCOUNT key", Traits{syntax: syntaxQuery})},
	{"bitspan.scan", own("BITPOS key 1", Traits{syntax: syntaxBitScan})},
	{"bitspan.add bitspan.offsets", own("SETBIT key 0 1", Traits{})},
	{"bitspan.rem", own("SETBIT key 0 0, GETBIT key 0", Traits{})},
	{"bitspan.has", own("GETBIT key 0", Traits{PrimaryOnly: true})},
	{"bitspan.dropids", own("DEL key", Traits{})},

	{"cf.compact", Traits{writes: true}},
	{"ts.read", Traits{syntax: syntaxMayBlock}},
	{"ts.createrule ts.deleterule", Traits{trueKeys: []KeySpec{{Start: 1, step: 1}, {Start: 2, step: 1, Written: true}}}},
	{"cms.merge tdigest.merge", Traits{trueKeys: []KeySpec{{Start: 1, step: 1, Written: true}, {Start: 2, Counted: true, firstAt: 1, step: 1}}}},
	{"json.mget", Traits{Class: ClassIndependent, merge: MergeArray, trueKeys: []KeySpec{{Start: 1, Last: -2, step: 1}}}},

	{"mget", Traits{Class: ClassIndependent, merge: MergeArray}},
	{"exists", Traits{Class: ClassIndependent, merge: MergeSum}},
	{"touch", Traits{Class: ClassIndependent, merge: MergeSum, PrimaryOnly: true}},
	{"mset", Traits{Class: ClassIndependent, ACL: ACLBeside, merge: MergeOK, Repeatable: true}},
	{"del unlink", Traits{Class: ClassIndependent, ACL: ACLBeside, merge: MergeSum, Repeatable: true}},

	{"lmpop zmpop", Traits{Class: ClassWait, ACL: ACLBeside}},
	{"xread xreadgroup", Traits{Class: ClassWait, ACL: ACLBeside, syntax: syntaxStreams}},
	{"blmpop blpop brpop bzmpop bzpopmax bzpopmin", Traits{Class: ClassWait, kind: Planned, ACL: ACLBeside}},
	{"lmove msetex msetnx rename renamenx rpoplpush smove", Traits{Class: ClassAllOrNothing, ACL: ACLBeside}},
	{"blmove brpoplpush", Traits{Class: ClassAllOrNothing, kind: Planned, ACL: ACLBeside}},

	{"eval", Traits{Class: ClassScript, Takes: TakesSource, AsCaller: true, writes: true}},
	{"evalsha", Traits{Class: ClassScript, Takes: TakesSHA, AsCaller: true, writes: true}},
	{"fcall", Traits{Class: ClassScript, Takes: TakesFunction, AsCaller: true, writes: true}},
	{"eval_ro", Traits{Class: ClassScript, Takes: TakesSource, AsCaller: true}},
	{"evalsha_ro", Traits{Class: ClassScript, Takes: TakesSHA, AsCaller: true, PrimaryOnly: true}},
	{"fcall_ro", Traits{Class: ClassScript, Takes: TakesFunction, AsCaller: true}},

	{"dbsize keys randomkey scan", Traits{Class: ClassKeyspace, kind: Planned, ACL: ACLBeside, AllKeys: true}},
	{"flushall flushdb", Traits{Class: ClassKeyspace, kind: Planned, AllKeys: true}},
	{"info", Traits{Class: ClassKeyspace, kind: Planned, ACL: ACLBeside}},
	{`wait waitaof config|get config|resetstat config|rewrite config|set slowlog|get slowlog|len slowlog|reset
		acl|deluser acl|load acl|log acl|save acl|setuser bgrewriteaof bgsave lastsave save memory|purge memory|stats`,
		Traits{Class: ClassKeyspace, kind: Planned}},
	{"script|exists script|flush function|delete function|flush function|restore", Traits{Class: ClassKeyspace, kind: Planned, Early: true}},
	{"script|load", Traits{Class: ClassKeyspace, kind: Planned, Early: true, Takes: TakesSource}},
	{"function|load", Traits{Class: ClassKeyspace, kind: Planned, Early: true, Takes: TakesLibrary}},
	// A node that is busy with a script answers no question about the ACL.
	{"script|kill function|kill function|stats", Traits{Class: ClassKeyspace, kind: Planned, ACL: ACLByHandler}},

	{"multi", Traits{Class: ClassTransaction, kind: Local, ACL: ACLByHandler, Verb: VerbMulti}},
	{"exec", Traits{Class: ClassTransaction, kind: Local, ACL: ACLBeside, Verb: VerbExec}},
	{"discard", Traits{Class: ClassTransaction, kind: Local, ACL: ACLNone, Verb: VerbDiscard}},
	{"watch", Traits{Class: ClassTransaction, kind: Local, ACL: ACLByHandler, Verb: VerbWatch}},
	{"unwatch", Traits{Class: ClassTransaction, kind: Local, ACL: ACLNone}},

	{"publish spublish", Traits{Class: ClassPubSub, writes: true}},
	{"pubsub|channels pubsub|numpat pubsub|numsub pubsub|shardchannels pubsub|shardnumsub", Traits{Class: ClassPubSub, kind: Planned, ACL: ACLBeside}},
	{"psubscribe punsubscribe ssubscribe subscribe sunsubscribe unsubscribe", Traits{Class: ClassPubSub, kind: Local, ForSubscribers: true}},

	{"auth hello", Traits{Class: ClassConnection, kind: Local, ACL: ACLNone, Verb: VerbLogin}},
	{"ping", Traits{Class: ClassConnection, kind: Local, ACL: ACLNone, Verb: VerbPing, ForSubscribers: true}},
	{"echo", Traits{Class: ClassConnection, kind: Local, ACL: ACLNone, Verb: VerbEcho}},
	{"select", Traits{Class: ClassConnection, kind: Local, ACL: ACLByHandler, Verb: VerbSelect}},
	{"quit", Traits{Class: ClassConnection, kind: Local, ACL: ACLNone, Verb: VerbQuit, ForSubscribers: true}},
	{"reset", Traits{Class: ClassConnection, kind: Local, ACL: ACLNone, Verb: VerbReset, ForSubscribers: true}},
	{"client|reply", Traits{Class: ClassConnection, kind: Local, ACL: ACLNone, Verb: VerbReply}},
	{"client|caching", Traits{Class: ClassConnection, kind: Local, ACL: ACLNone, Verb: VerbCaching}},
	{`client|getname client|getredir client|id client|info client|kill client|list
		client|setinfo client|setname client|tracking client|trackinginfo client|unblock`, Traits{Class: ClassConnection, kind: Local}},

	{"lolwut time module|list function|dump function|list acl|cat acl|dryrun acl|genpass acl|getuser acl|list acl|users acl|whoami",
		Traits{Class: ClassServer}},
	{"role command command|count command|docs command|getkeys command|getkeysandflags command|info command|list",
		Traits{Class: ClassServer, kind: Planned, ACL: ACLBeside}},
	{"bitspan.explain", Traits{Class: ClassServer, kind: Planned, ACL: ACLByHandler}},
	{"bitspan.status", Traits{Class: ClassServer, kind: Planned, standIns: standIns("INFO")}},
	{"bitspan.top", Traits{Class: ClassServer, kind: Planned, standIns: standIns("MONITOR")}},
	{"latency|doctor latency|graph latency|histogram latency|history latency|latest latency|reset", Traits{Class: ClassKeyspace, kind: Planned}},
	{"monitor", Traits{Class: ClassConnection, kind: Local}},

	{"asking cluster|* cluster|help clusterscan readonly readwrite restore-asking trimslots", refused(noClusterSupport)},
	{"failover psync replconf replicaof slaveof sync", refused("it would change the cluster's replication")},
	{"swapdb", refused("a cluster cannot swap its databases")},
	{"migrate", refused("it would move keys behind the cluster's back; use DUMP and RESTORE")},
	{"client|capa client|import-source client|no-evict client|no-touch script|debug", refused("it would act on a link to a node that other clients share")},
	{`client|pause client|unpause commandlog|* debug hotkeys|* memory|doctor memory|malloc-stats
		module|load module|loadex module|unload pfselftest script|show shutdown`, refused("it is about one node, so send it to that node")},
}

var listed = func() map[string]*Traits {
	byName := map[string]*Traits{}
	for i := range rows {
		for name := range strings.FieldsSeq(rows[i].names) {
			byName[name] = &rows[i].Traits
		}
	}
	return byName
}()

// classify adds what COMMAND does not say.
func (c *Command) classify() {
	c.arityError = "ERR wrong number of arguments for '" + c.Name + "' command"
	c.Traits = c.traits()
	c.Script = c.Class == ClassScript
	c.Write = c.Write || c.writes
	c.DenyOOM = c.DenyOOM || c.Script && c.Write
	c.ReadOnly = c.ReadOnly && !c.writes && len(c.KeySpecs) > 0 && c.kind != Refused
	if c.trueKeys != nil {
		if len(c.KeySpecs) == 1 && c.KeySpecs[0].Last == 0 {
			c.Unchecked, c.kind = true, Planned
		}
		c.KeySpecs = c.trueKeys
	}
	switch {
	case c.Reason == noClusterSupport:
		c.refusal, c.KeySpecs = "ERR "+noClusterSupport, nil
	case c.kind == Refused:
		c.refusal, c.KeySpecs = "ERR bitspan does not run "+c.Title()+": "+c.Reason, nil
	case c.hasOneKey():
		c.onlyKey = c.KeySpecs[0].Start
	}
}

// adaptToEngine adds the traits that differ between Redis and Valkey, or between their releases.
func (t *Table) adaptToEngine() {
	valkey := t.Command("commandlog") != nil
	// COMMAND does not list BITOP's operators. The newer four came in Redis 8.2, with XDELEX.
	if bitop := t.Command("bitop"); bitop != nil {
		bitop.lacksBitops = valkey || t.Command("xdelex") == nil
	}
	if msetex := t.Command("msetex"); msetex != nil && valkey {
		msetex.Unchecked, msetex.kind = true, Planned
	}
}

func (c *Command) traits() Traits {
	parent, word, _ := strings.Cut(c.Name, "|")
	switch {
	case listed[c.Name] != nil:
		return *listed[c.Name]
	case word == "help", c.IsContainer():
		return Traits{Class: ClassServer}
	case listed[parent+"|*"] != nil:
		return *listed[parent+"|*"]
	}
	c.Unlisted = !c.hasOneKey() || c.Blocking
	switch {
	case len(c.KeySpecs) == 0:
		return refused("it has no key to route by, and one node's answer may be partial")
	case c.Blocking:
		return refused("it would hold up other clients while it blocks")
	}
	return Traits{AsCaller: c.Unlisted}
}

func (c *Command) hasOneKey() bool {
	if len(c.KeySpecs) != 1 || c.syntax == syntaxSort || c.syntax == syntaxBitScan || c.syntax == syntaxMayBlock {
		return false
	}
	spec := c.KeySpecs[0]
	return spec.Keyword == "" && !spec.Counted && spec.Last == 0 && spec.Start > 0 && spec.Start < max(c.Arity, -c.Arity)
}

// IsContainer reports whether the command only groups subcommands, as CLIENT does.
func (c *Command) IsContainer() bool { return c.subcommands != nil && c.Arity == -2 }
