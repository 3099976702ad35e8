"""Django's cache on database 1, as its usual URL has it, through two proxies."""

import os

import redis
from django.conf import settings
from django.core.cache import caches

ports = {"default": os.environ["REDIS_PORT"], "other": os.environ["OTHER_PORT"]}
backend = "django.core.cache.backends.redis.RedisCache"
settings.configure(CACHES={name: {"BACKEND": backend, "LOCATION": f"redis://127.0.0.1:{port}/1"} for name, port in ports.items()})
one, other = caches["default"], caches["other"]
database0 = redis.Redis(port=int(ports["default"]))
database0.set("kept", 1)

values = {f"key{n}": {"n": n} for n in range(20)}
one.set_many(values, timeout=60)
assert other.get_many([*values, "missing"]) == values
assert one.add("count", 1) and not other.add("count", 5)
assert other.incr("count") == 2
assert one.touch("count", 60)
other.delete_many(["key0", "key1", "key2"])
assert len(one.get_many(values)) == 17

assert database0.keys() == [b"kept"]
one.clear()
assert other.get_many(values) == {}
assert database0.keys() == [b"kept"]
