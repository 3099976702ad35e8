"""redis-py through two proxies. The keys a, b and c are on three shards."""

import os

import redis

r = redis.Redis(port=int(os.environ["REDIS_PORT"]))
other = redis.Redis(port=int(os.environ["OTHER_PORT"]))

r.setbit("a", 42, 1)
r.setbit("b", 42, 1)
assert r.pipeline().bitop("AND", "c", "a", "b").expire("c", 60).bitcount("c").execute() == [6, True, 1]
assert r.pipeline().strlen("a").strlen("b").execute() == [6, 6]
assert r.pipeline(transaction=False).set("a", 1).set("b", 2).mget("a", "b").execute() == [True, True, [b"1", b"2"]]

assert r.pipeline().incr("a", 10).decr("b", 10).execute() == [11, -8]
assert other.pipeline().decr("a", 10).incr("b", 10).mget("a", "b").execute() == [1, 2, [b"1", b"2"]]


def increment(pipe):
    value = int(pipe.get("a"))
    pipe.multi()
    pipe.set("a", value + 1)


assert r.transaction(increment, "a") == [True]
assert sorted(r.scan_iter(count=1)) == [b"a", b"b", b"c"]
assert r.info()["db0"]["keys"] == 3
assert r.client_info()["lib-name"].startswith("redis-py")
assert int(r.client_id()) in [int(client["id"]) for client in r.client_list()]

get = r.register_script("return redis.call('GET', KEYS[1])")
assert [get(["a"]), get(["b"])] == [b"2", b"2"]
with r.lock("lock", timeout=60):
    assert not other.lock("lock").acquire(blocking=False)

assert r.delete(*r.keys()) == 3
r.rpush("b", "x")
assert r.blpop(["a", "b", "c"]) == (b"b", b"x")

with r.pubsub() as subscription:
    subscription.psubscribe("news.*")
    messages = subscription.listen()
    assert next(messages)["type"] == "psubscribe"
    assert r.publish("news.today", "hello") == 1
    assert next(messages)["data"] == b"hello"
