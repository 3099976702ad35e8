// Package policy defines the routing policy that a policy file and the
// RoutingPolicy resource share, and decides which of its settings apply to a
// command. It does no I/O.
package policy

// ReadFrom says which nodes serve reads.
// +kubebuilder:validation:Enum=Primary;PreferReplica;Replica;Nearest
type ReadFrom string

const (
	// Primary sends every read to the shard's primary.
	Primary ReadFrom = "Primary"
	// PreferReplica uses a fresh replica, and the primary when there is none.
	PreferReplica ReadFrom = "PreferReplica"
	// Replica waits briefly for a fresh replica, and fails when there is none.
	Replica ReadFrom = "Replica"
	// Nearest uses the primary or a fresh replica, in the proxy's zone if it can.
	Nearest ReadFrom = "Nearest"
)

// Transactions says what becomes of an all-or-nothing write to several slots.
// +kubebuilder:validation:Enum=Atomic;Split;Refuse
type Transactions string

const (
	// Atomic has it take effect at one instant, for all clients of all proxies.
	Atomic Transactions = "Atomic"
	// Split runs it slot by slot if it has no WATCH and carries no value between slots.
	Split Transactions = "Split"
	// Refuse gives an error before anything is written.
	Refuse Transactions = "Refuse"
)

// The fields below have no CRD defaults: those would be filled into each rule
// too, and a file and a resource would then mean different things.

// Spec is a routing policy as its author wrote it.
// +kubebuilder:object:generate=true
type Spec struct {
	// Reads says which nodes serve read-only commands.
	// +optional
	Reads *Reads `json:"reads,omitempty"`

	// CrossSlot says what becomes of commands whose keys are in several slots.
	// +optional
	CrossSlot *CrossSlot `json:"crossSlot,omitempty"`

	// Limits refuses commands that would harm a shard.
	// +optional
	Limits *Limits `json:"limits,omitempty"`

	// Rules override the settings above for some keys, commands or users. For
	// each setting, the first matching rule that sets it wins. Where a command
	// has several keys, the most cautious of their settings applies.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Rules []Rule `json:"rules,omitempty"`
}

// Reads says which nodes serve read-only commands.
// +kubebuilder:object:generate=true
type Reads struct {
	// From is Primary (the default); PreferReplica (a fresh replica, else the
	// primary); Replica (a fresh replica, else a short wait and an error); or
	// Nearest (the proxy's own zone first, primary or fresh replica). A replica
	// is fresh for a key if it is within maxLag and has this proxy's last write
	// of that key.
	// +optional
	From *ReadFrom `json:"from,omitempty"`

	// MaxLag is how far behind its primary a replica may be and still serve
	// reads, such as 250ms or 5s. The default is 1s, and the least is 50ms.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	// +kubebuilder:validation:XValidation:rule="self.matches('^([0-9]+([.][0-9]+)?(ms|s|m|h))+$') && duration(self) >= duration('50ms')",message="maxLag must be a duration of at least 50ms, such as 250ms or 5s"
	MaxLag *string `json:"maxLag,omitempty"`
}

// CrossSlot says what becomes of commands whose keys are in several slots.
// +kubebuilder:object:generate=true
type CrossSlot struct {
	// Transactions covers writes to several slots. Atomic (the default) has each
	// take effect at one instant. Split, for caches, runs MSET, DEL, UNLINK,
	// MSETEX without NX or XX, and a MULTI of independent commands without WATCH
	// slot by slot, which is faster and not atomic. Refuse gives an error for a
	// MULTI, a script, RENAME, MSETNX and the like, before any write; but a script
	// that reaches a second slot only as it runs keeps its earlier writes.
	// +optional
	Transactions *Transactions `json:"transactions,omitempty"`
}

// Limits refuses commands that would harm a shard.
// +kubebuilder:object:generate=true
type Limits struct {
	// MaxBitOffset is the highest bit that SETBIT and BITFIELD may write. One
	// write at offset 1000000000 allocates 119 MiB. The default is Redis's own
	// limit, 4294967295.
	// +optional
	// +kubebuilder:validation:Minimum=0
	// +kubebuilder:validation:Maximum=4294967295
	MaxBitOffset *int64 `json:"maxBitOffset,omitempty"`
}

// Rule overrides settings for the commands that it matches.
// +kubebuilder:object:generate=true
// +kubebuilder:validation:XValidation:rule="(has(self.reads) && (has(self.reads.from) || has(self.reads.maxLag))) || (has(self.crossSlot) && has(self.crossSlot.transactions)) || (has(self.limits) && has(self.limits.maxBitOffset))",message="a rule must set something under reads, crossSlot or limits"
type Rule struct {
	// Match selects the commands that the rule covers.
	// +required
	Match Match `json:"match"`

	// Reads says which nodes serve the matching reads.
	// +optional
	Reads *Reads `json:"reads,omitempty"`

	// CrossSlot says what becomes of matching commands over several slots.
	// +optional
	CrossSlot *CrossSlot `json:"crossSlot,omitempty"`

	// Limits sets the limits of the matching commands.
	// +optional
	Limits *Limits `json:"limits,omitempty"`
}

// Match selects commands. Every list that is given must match, by any one of
// its entries.
// +kubebuilder:object:generate=true
// +kubebuilder:validation:MinProperties=1
type Match struct {
	// Keys are patterns as for Redis's KEYS, with *, ?, [a-z], [^a-z] and \.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:items:Pattern=`(?s)^([^\[\\]|\\.|\[([^\]\\]|\\.)*\])*\\?$`
	Keys []string `json:"keys,omitempty"`

	// Commands are names in any case, such as BITCOUNT. OBJECT covers all its
	// subcommands, and OBJECT|ENCODING only that one.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:items:Pattern=`^[A-Za-z0-9_.:-]+(\|[A-Za-z0-9_.:-]+)?$`
	Commands []string `json:"commands,omitempty"`

	// Users are ACL user names. A client that has not logged in is "default".
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:items:MinLength=1
	Users []string `json:"users,omitempty"`
}
