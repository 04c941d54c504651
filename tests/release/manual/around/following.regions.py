import sys
from concurrent.futures import ThreadPoolExecutor

import profspec

with (
    profspec.session({"data_families": "command_region_events"}, output="shards.pspec"),
    ThreadPoolExecutor(2) as pool,
):
    exec(sys.argv[1], {"profspec": profspec, "pool": pool, "search": str, "shards": range(3)})
assert [region["fan_out"] for region in profspec.open("shards.pspec").report()["regions"]] == [3]
