import multiprocessing
import sys

import profspec

if __name__ == "__main__":
    with (
        multiprocessing.Pool(1) as pool,
        profspec.session({"data_families": "queue_events"}, output="p.pspec"),
    ):
        exec(sys.argv[1], {"profspec": profspec, "pool": pool, "resize": str, "images": range(3)})
    assert [queue["enqueued"] for queue in profspec.open("p.pspec").report(run="resize")["queues"]] == [3]
