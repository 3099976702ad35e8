package observe

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/bitspan/bitspan/internal/pause"
	"github.com/bitspan/bitspan/internal/resp"
	"github.com/bitspan/bitspan/proxy/client"
	"github.com/bitspan/bitspan/proxy/engine"
	"github.com/bitspan/bitspan/proxy/metrics/activity"
	"github.com/bitspan/bitspan/proxy/nodes"
	"github.com/bitspan/bitspan/proxy/nodes/peers"
)

const (
	matchEvery    = 500 * time.Millisecond
	settingsEvery = 30 * time.Second
	// fewEntries of a node's log are searched for late commands, and manyEntries if those are all recent.
	fewEntries, manyEntries = 4, 256
	// clockSlack covers an entry's time, which is in whole seconds, and the way of the reply to TIME.
	clockSlack = 2 * time.Second
	// A command that outlasts the timeout is logged by its node later. So many are looked for again, for so long.
	maxOverdue  = 1024
	overdueLife = 15 * time.Minute
)

// The fields of an entry of a node's SLOWLOG.
const (
	fieldID = iota
	fieldTime
	fieldMicroseconds
	fieldArgs
	fieldAddr
	fieldName
)

// slowLog logs plans by the time that they take in the proxy. For a forwarded command that time may have gone into
// waiting behind another, so it is logged only if its node has logged it, and with the node's time.
type slowLog struct {
	Config
	read   *peers.Topic[slowRead, slowPage]
	reload *peers.Topic[none, none]

	// matching lets a reader wait for the late commands that are being matched.
	matching sync.Mutex
	// matched has the nodes' entries that have been given a client, and when.
	matched map[nodeEntry]time.Time
	// overdue has the commands that timed out, and are in no node's log yet.
	overdue []activity.Late
}

// slowRead asks a proxy for so many of its newest entries, or for all with -1. Reset drops them all first.
type slowRead struct {
	Count int64
	Reset bool
}

// slowPage is the entries that were asked for, and the number of all.
type slowPage struct {
	Entries []activity.Entry
	Length  int64
}

type nodeEntry struct {
	node     string
	id, time int64
}

func newSlowLog(handlers map[string]engine.Handler, config Config) *slowLog {
	s := &slowLog{Config: config, matched: map[nodeEntry]time.Time{}}
	s.read = peers.NewTopic(s.Network, "slowlog", func(ctx context.Context, read slowRead) (slowPage, error) {
		s.match(ctx, true)
		if read.Reset {
			s.Log.ResetSlow()
		}
		entries := s.Log.Slow()
		return slowPage{newest(entries, read.Count), int64(len(entries))}, nil
	})
	s.reload = peers.NewTopic(s.Network, "slowlog-settings", func(ctx context.Context, _ none) (none, error) {
		return true, s.loadSettings(ctx)
	})

	handlers["slowlog|get"], handlers["slowlog|len"] = s.get, s.count
	handlers["slowlog|reset"] = func(run *engine.Run, _ *client.Call) ([]byte, error) {
		_, err := s.readAll(run, slowRead{Reset: true})
		return resp.OK, onlySome(err)
	}
	set := handlers["config|set"]
	handlers["config|set"] = func(run *engine.Run, call *client.Call) ([]byte, error) {
		reply, err := set(run, call)
		if err != nil || !slices.ContainsFunc(call.Args, isSetting) {
			return reply, err
		}
		_, err = askAll(run, s.reload, true)
		return reply, onlySome(err)
	}
	return s
}

// The log's settings, which Valkey also knows by other names.
const (
	slowerThan = "slowlog-log-slower-than"
	maxLength  = "slowlog-max-len"
)

func isSetting(name []byte) bool {
	names := []string{slowerThan, maxLength, "commandlog-execution-slower-than", "commandlog-slow-execution-max-len"}
	return slices.ContainsFunc(names, func(setting string) bool { return resp.Is(name, setting) })
}

// loadSettings keeps Redis's defaults where the nodes do not allow CONFIG.
func (s *slowLog) loadSettings(ctx context.Context) error {
	replies, err := s.Cluster.Ask(ctx, nodes.To(nodes.AnyNode), resp.Command("CONFIG", "GET", slowerThan, maxLength))
	if err != nil || replies[0].Err() != nil {
		return err
	}
	if from, length := replies[0].Field(slowerThan), replies[0].Field(maxLength); from != nil && length != nil {
		const never = 1 << 50 // in microseconds, as a Duration can still hold
		microseconds, _ := resp.ParseInt(from.Bytes())
		entries, _ := resp.ParseInt(length.Bytes())
		s.Log.Configure(time.Duration(min(microseconds, never))*time.Microsecond, int(entries))
	}
	return nil
}

func (s *slowLog) run(ctx context.Context) {
	var loaded time.Time
	for pause.For(ctx, matchEvery) {
		if time.Since(loaded) > settingsEvery && s.loadSettings(ctx) == nil {
			loaded = time.Now()
		}
		s.match(ctx, false)
	}
}

// match logs the late commands that their nodes have logged. Those of a node that does not answer are lost, as they
// would be with its log. The overdue ones are looked for only when a client reads the log, which forReader says.
func (s *slowLog) match(ctx context.Context, forReader bool) {
	s.matching.Lock()
	defer s.matching.Unlock()
	logs := map[string]*nodeLog{}
	all := s.Log.TakeLate()
	s.overdue = slices.DeleteFunc(s.overdue, func(late activity.Late) bool { return time.Since(late.Answered) > overdueLife })
	if forReader {
		all, s.overdue = append(s.overdue, all...), nil
	}
	for _, late := range all {
		if logs[late.Node] == nil {
			logs[late.Node] = &nodeLog{addr: late.Node}
		}
		logs[late.Node].late = append(logs[late.Node].late, late)
	}
	if len(logs) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, s.Cluster.Timeout()/3)
	defer cancel()
	var reading sync.WaitGroup
	for _, log := range logs {
		reading.Go(func() { log.read(ctx, s.Cluster) })
	}
	reading.Wait()
	for _, log := range logs {
		s.matchNode(log)
		for _, late := range log.late {
			if late.Client != nil && late.Answered.Sub(late.Arrived) >= s.Cluster.Timeout()/2 && len(s.overdue) < maxOverdue {
				s.overdue = append(s.overdue, late)
			}
		}
	}
	// No command that is still to be answered can be as old as these.
	oldest := time.Now().Add(-4*s.Cluster.Timeout() - clockSlack)
	maps.DeleteFunc(s.matched, func(_ nodeEntry, at time.Time) bool { return at.Before(oldest) })
}

// nodeLog is one node's late commands, and its entries that may be theirs.
type nodeLog struct {
	addr string
	late []activity.Late
	// entries has the newest first.
	entries []resp.Value
	// behind is how far the node's clock is behind.
	behind time.Duration
}

func (l *nodeLog) timeOf(entry resp.Value) time.Time {
	return time.Unix(entry.Elems()[fieldTime].Int(), 0).Add(l.behind)
}

func (l *nodeLog) read(ctx context.Context, cluster *nodes.Cluster) {
	first := slices.MinFunc(l.late, func(a, b activity.Late) int { return a.Arrived.Compare(b.Arrived) }).Arrived
	for _, count := range []int{fewEntries, manyEntries} {
		replies, err := cluster.Ask(ctx, nodes.Node(l.addr), resp.Command("SLOWLOG", "GET", count), resp.Command("TIME"))
		if err != nil || replies[0].Err() != nil || replies[1].Err() != nil {
			return
		}
		l.entries, l.behind = replies[0].Elems(), time.Since(time.Unix(replies[1].Elems()[0].Int(), 0))
		if len(l.entries) < count || l.timeOf(l.entries[count-1]).Before(first.Add(-clockSlack)) {
			return
		}
	}
}

// matchNode logs the late commands that are among the entries. It marks each by setting its Client to nil.
func (s *slowLog) matchNode(log *nodeLog) {
	byPrint := map[uint64][]*activity.Late{}
	for i, late := range log.late {
		byPrint[late.Print] = append(byPrint[late.Print], &log.late[i])
	}
	for _, entry := range slices.Backward(log.entries) {
		fields := entry.Elems()
		key := nodeEntry{log.addr, fields[fieldID].Int(), fields[fieldTime].Int()}
		if _, known := s.matched[key]; known || fields[fieldName].Text() != s.LinkName {
			continue
		}
		args, took := fields[fieldArgs].Strings(), time.Duration(fields[fieldMicroseconds].Int())*time.Microsecond
		at, fingerprint := log.timeOf(entry), activity.Fingerprint(args)
		alike := byPrint[fingerprint]
		i := slices.IndexFunc(alike, func(l *activity.Late) bool {
			return at.After(l.Arrived.Add(-clockSlack)) && at.Add(-took).Before(l.Answered.Add(2*clockSlack))
		})
		if i < 0 {
			continue
		}
		texts := make([]string, len(args))
		for i, arg := range args {
			texts[i] = string(arg)
		}
		s.Log.Add(alike[i].Client, texts, alike[i].Answered, took)
		alike[i].Client = nil
		s.matched[key], byPrint[fingerprint] = time.Now(), slices.Delete(alike, i, i+1)
	}
}

// newest gives the last count entries, newest first, or all for -1.
func newest(entries []activity.Entry, count int64) []activity.Entry {
	slices.SortFunc(entries, func(a, b activity.Entry) int { return cmp.Or(b.At.Compare(a.At), cmp.Compare(b.ID, a.ID)) })
	if count >= 0 && count < int64(len(entries)) {
		return entries[:count]
	}
	return entries
}

func (s *slowLog) get(run *engine.Run, call *client.Call) ([]byte, error) {
	count, ok := int64(10), true
	switch len(call.Args) {
	case 2:
	case 3:
		count, ok = resp.ParseInt(call.Args[2])
	default:
		return nil, resp.Error("ERR unknown subcommand or wrong number of arguments for '" + string(call.Args[1]) + "'. Try SLOWLOG HELP.")
	}
	if !ok || count < -1 {
		return nil, resp.Error("ERR count should be greater than or equal to -1")
	}
	page, err := s.readAll(run, slowRead{Count: count})
	var reply []any
	for _, e := range newest(page.Entries, count) {
		reply = append(reply, []any{e.ID, e.At.Unix(), e.Took.Microseconds(), e.Args, e.Addr, e.Name})
	}
	return call.Login.Proto.Encode(reply), err
}

func (s *slowLog) count(run *engine.Run, _ *client.Call) ([]byte, error) {
	page, err := s.readAll(run, slowRead{})
	return resp.AppendInt(nil, page.Length), err
}

// readAll joins the pages of all proxies.
func (s *slowLog) readAll(run *engine.Run, read slowRead) (all slowPage, err error) {
	pages, err := askAll(run, s.read, read)
	for _, page := range pages {
		all.Entries, all.Length = append(all.Entries, page.Entries...), all.Length+page.Length
	}
	return all, err
}
