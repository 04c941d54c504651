import sys

import dask.dataframe
import distributed

import profspec

PRIVATE = {"dashboard_address": "127.0.0.1:0"}
frame = dask.dataframe.from_dict({"day": [1, 1, 2, 2], "amount": [1, 2, 3, 4]}, npartitions=2)
with distributed.LocalCluster(
    n_workers=1,
    processes=False,
    host="127.0.0.1",
    protocol="tcp://",
    dashboard_address=None,
    scheduler_kwargs=PRIVATE,
) as cluster:
    before, scheduler, after = sys.argv[1].partition("tcp://scheduler:8786")
    assert scheduler, "the example must be pointed at this cluster"
    exec(before + cluster.scheduler_address + after, names := {"frame": frame})
    names["client"].close()
assert profspec.open("etl.pspec").report(run="daily totals")["ops"]
