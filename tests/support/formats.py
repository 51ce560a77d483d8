"""Opening what a release has stored."""

import json

# The files only get older.
KEEP_EVERYTHING = "[jobs]\nkeep_for = 0\n[cluster]\nkeep_dead_for = 0"


def restore_store(redis, fixture):
    for key, value in json.loads((fixture / "store.json").read_text()).items():
        redis.call("HSET", "remora:1:values", key, value)
        redis.call("ZADD", "remora:1:keys", 0, key)
