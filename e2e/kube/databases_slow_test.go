//go:build kube && slow

package kube

import (
	"fmt"
	"testing"

	"github.com/redis/go-redis/v9"
)

func TestSlowScalingKeepsEachOfValkeysDatabases(t *testing.T) {
	t.Parallel()
	const databases, keys = 16, 200
	r := newRig(t, "cluster.image=valkey/valkey:9.1.0", "cluster.replicasPerShard=0")
	each := func(visit func(c *redis.Client, key, value string)) {
		for database := range databases {
			options := r.RedisOptions(store)
			options.DB = database
			c := r.Connect(options)
			for i := range keys {
				visit(c, fmt.Sprint("numbered:", i), fmt.Sprint(database, ":", i))
			}
		}
	}
	each(func(c *redis.Client, key, value string) { r.Check(c.Set(t.Context(), key, value, 0).Err()) })
	for _, shards := range []int{4, 3} {
		r.planned(func() { r.patch(fmt.Sprintf(`{"shards":%d}`, shards)) })
		each(func(c *redis.Client, key, value string) {
			if got := c.Get(t.Context(), key); got.Val() != value {
				t.Fatalf("with %d shards: %v, want %s", shards, got, value)
			}
		})
	}
}
