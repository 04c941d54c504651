"""A worker misses a signal that comes before its handlers, so no request is answered until all are ready."""

import time
from pathlib import Path


def post_worker_init(worker):
    Path(f"ready-{worker.pid}").touch()
    while len(list(Path().glob("ready-*"))) < worker.cfg.workers:
        time.sleep(0.01)
