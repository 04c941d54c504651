"""Synchronous steps over gloo, in each of which one known rank is late."""

import os
import time

import torch
import torch.distributed as dist

import profspec

LATE = {"ddp": [1, 0, 1], "all_reduce": [0, 1]}
DELAY_SECONDS = 0.4

if __name__ == "__main__":
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))

    def ddp():
        model(torch.ones(4, 8)).sum().backward()

    def all_reduce():
        with profspec.run("nested"):
            dist.all_reduce(torch.ones(4))

    for _ in range(2):  # The second step rebuilds the buckets.
        ddp()
    for step in (ddp, all_reduce):
        for late in LATE[step.__name__]:
            with profspec.run(step.__name__):
                time.sleep(DELAY_SECONDS * (rank == late))
                step()
    if not os.fork():  # As a data loader would.
        os._exit(0)
    os.wait()
    dist.barrier()
    dist.destroy_process_group()
