package importer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/bitspan/bitspan/slotmap"
)

var errUnsettled = errors.New("the cluster's primaries do not serve every slot once")

// layout is where a server's keys are. A scan misses no key only if the layout stays the same throughout.
type layout struct {
	primaries []string
	// keys counts the keys of each database that has any.
	keys map[int]int64
	// slots changes when a primary is replaced, and when a slot or a key moves between nodes.
	slots string
	// processes changes when a primary restarts, which voids a scan's cursor.
	processes string
	// swaps counts SWAPDB, on which key tracking is silent.
	swaps   int64
	evicted int64
	// expiredFields counts the hash fields that have expired.
	expiredFields int64
	// histories holds the primaries' replication IDs, which their replicas share.
	histories []string
}

func (s *server) observe(ctx context.Context) (l layout, err error) {
	l = layout{primaries: []string{s.Addr}, keys: map[int]int64{}}
	if s.clustered {
		if l.primaries, l.slots, err = s.observeCluster(ctx); err != nil {
			return l, s.wrap(err)
		}
	}
	for _, addr := range l.primaries {
		fields, err := s.info(ctx, addr, "server", "replication", "stats", "commandstats", "keyspace")
		if err != nil {
			return l, err
		}
		// Each of a cluster's proxies has a run ID of its own, and all carry on each other's cursors.
		if fields["bitspan_shards"] == "" {
			l.processes += fields["run_id"]
		}
		if id := fields["master_replid"]; strings.Trim(id, "0") != "" {
			l.histories = append(l.histories, id)
		}
		l.swaps += firstNumber(fields["cmdstat_swapdb"])
		l.evicted += firstNumber(fields["evicted_keys"])
		l.expiredFields += firstNumber(fields["expired_subkeys"]) + firstNumber(fields["expired_fields"]) // Redis's name, and Valkey's
		for name, value := range fields {
			if db, err := strconv.Atoi(strings.TrimPrefix(name, "db")); err == nil && firstNumber(value) > 0 {
				l.keys[db] += firstNumber(value)
			}
		}
	}
	return l, nil
}

// observeCluster takes each primary's own word on its slots, since the others hear of a change later.
func (s *server) observeCluster(ctx context.Context) (primaries []string, slots string, err error) {
	var mu sync.Mutex
	views := map[string]nodeView{}
	err = s.cluster(0).ForEachMaster(ctx, func(ctx context.Context, node *redis.Client) error {
		text, err := node.ClusterNodes(ctx).Result()
		if err != nil {
			return err
		}
		view, err := parseNodeView(text)
		if err != nil || view.served == 0 {
			return err
		}
		for _, slot := range slices.Sorted(maps.Keys(view.migrating)) {
			left, err := node.ClusterCountKeysInSlot(ctx, slot).Result()
			if err != nil {
				return err
			}
			view.state += fmt.Sprint(" ", left)
		}
		mu.Lock()
		defer mu.Unlock()
		views[node.Options().Addr] = view
		return nil
	})
	served, listed := 0, map[string]bool{}
	primaries = slices.Sorted(maps.Keys(views))
	for _, addr := range primaries {
		served += views[addr].served
		slots += views[addr].state + "\n"
		listed[views[addr].id] = true
	}
	// If all slots are served, a node that did not answer has none.
	if served != slotmap.Slots {
		return nil, "", cmp.Or(err, errUnsettled)
	}
	// A node that is getting its first slot has keys before it is listed as an owner.
	for _, view := range views {
		for _, id := range view.migrating {
			if !listed[id] {
				listed[id] = true
				primaries = append(primaries, view.addrs[id])
			}
		}
	}
	return primaries, slots, nil
}

// nodeView is what a node's CLUSTER NODES says.
type nodeView struct {
	id string
	// state is its ID, epoch, slots and open migrations.
	state string
	// served counts its slots.
	served int
	// migrating holds the ID of the node that each slot is moving to, and addrs the address for each ID.
	migrating map[int]string
	addrs     map[string]string
}

func parseNodeView(text string) (nodeView, error) {
	view := nodeView{addrs: map[string]string{}}
	lines, err := slotmap.ParseNodes(text)
	for _, line := range lines {
		view.addrs[line.ID] = net.JoinHostPort(line.IP, line.Port)
		if !line.Has("myself") {
			continue
		}
		view.id, view.migrating = line.ID, line.Migrating
		view.state = fmt.Sprint(line.ID, " ", line.Epoch, line.Ranges, line.Migrating, line.Importing)
		for _, r := range line.Ranges {
			view.served += r.Last - r.First + 1
		}
	}
	return view, err
}

func (r *run) observe(ctx context.Context, s *server) (l layout, err error) {
	err = r.retry(ctx, func() (err error) {
		l, err = s.observe(ctx)
		return err
	})
	return l, err
}

// checkLayout gives a restart if the layout is no longer as it was.
func (r *run) checkLayout(ctx context.Context, s *server, was layout) error {
	now, err := r.observe(ctx, s)
	switch {
	case err != nil:
		return err
	case now.slots != was.slots:
		return restart(s.name + " has moved slots or replaced a primary")
	case now.processes != was.processes:
		return restart(s.name + " has restarted or been replaced")
	case now.swaps != was.swaps:
		return restart(s.name + " has swapped databases")
	case s == r.source && len(r.newDatabases(now)) > 0:
		return restart(s.name + " uses another database")
	}
	return nil
}

// newDatabases lists those that have keys and are still to be added to the run's.
func (r *run) newDatabases(l layout) (added []database) {
	if r.From.DB != AllDatabases {
		return nil
	}
	for _, number := range slices.Sorted(maps.Keys(l.keys)) {
		if db := (database{number, number}); !slices.Contains(r.databases, db) {
			added = append(added, db)
		}
	}
	return added
}

// addDatabases fails if the target lacks one.
func (r *run) addDatabases(ctx context.Context, l layout) error {
	added := r.newDatabases(l)
	if len(r.databases) == 0 && !slices.Contains(added, r.firstDatabase()) {
		added = slices.Insert(added, 0, r.firstDatabase())
	}
	var lacking []string
	for _, db := range added {
		err := r.target.wrap(r.target.node(r.target.Addr, db.to).Ping(ctx).Err())
		if db.to != 0 && isReply(err) && !mayPass(err) {
			lacking = append(lacking, fmt.Sprintf("%d (for %s)", db.to, keyCount(l.keys[db.from])))
		} else if err != nil {
			return err
		}
	}
	if len(lacking) > 0 {
		cure := "To copy one database alone, name it, as in --from redis://HOST/0"
		if r.From.DB != AllDatabases {
			cure = "Name one that it has, as in --to redis://HOST/0"
		}
		return fmt.Errorf("the target lacks database %s. %s", strings.Join(lacking, ", database "), cure)
	}
	r.databases = append(r.databases, added...)
	return nil
}

// firstDatabase is always among the run's, and holds the marker.
func (r *run) firstDatabase() database { return database{max(r.From.DB, 0), max(r.To.DB, 0)} }

func (r *run) countKeys(source layout) (n int64) {
	for _, db := range r.databases {
		n += source.keys[db.from]
	}
	return n
}
