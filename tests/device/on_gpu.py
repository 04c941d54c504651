"""`make test-gpu`: real kernels on an NVIDIA GPU. It needs the hardware, so the usual suite does not collect it.

These tests have never been run. Once they pass, the label "unverified" can come off the CUDA backend.
"""

import threading
from collections import Counter

import pytest
import torch

import profspec

CUDA = {"backends": ["cuda"]}


@pytest.fixture
def matrix():
    assert torch.cuda.is_available(), "there is no GPU, or this build of torch cannot use it"
    values = torch.rand(4096, 4096, device="cuda")
    (values @ values).relu_()
    torch.cuda.synchronize()
    return values


def test_durations_agree_with_cuda_events(capture, matrix):
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    with capture("dispatch_events", **CUDA) as session:
        start.record()
        for _ in range(50):
            matrix @ matrix
        end.record()
    torch.cuda.synchronize()
    records = session.records("dispatch")
    assert all(record.start >= record.enqueued for record in records)
    assert sum(record.wall_ns for record in records) / 1e6 == pytest.approx(start.elapsed_time(end), rel=0.1)
    assert session.report()["health"]["complete"]


def test_each_run_gets_its_own_kernels_on_a_shared_stream(capture, matrix):
    def request(name, count):
        with profspec.run(name):
            for _ in range(count):
                matrix.relu_()

    with capture("dispatch_events", **CUDA) as session:
        threads = [threading.Thread(target=request, args=each) for each in (("few", 10), ("many", 10_000))]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert [session.report(name)["dispatches"][0]["count"] for name in ("few", "many")] == [10, 10_000]


def test_copies_allocations_graphs_and_metrics(capture, matrix):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        matrix.relu_().relu_()
    torch.cuda.empty_cache()
    families = (
        "dispatch_events",
        "device_queue_events",
        "command_region_events",
        "memory_events",
        "device_metrics",
    )
    with capture(*families, **CUDA) as session:
        torch.ones(100 << 20, dtype=torch.uint8).cuda()
        graph.replay()
    assert [(each.name, each.bytes) for each in session.records("device_queue_event")] == [
        ("copy_to_device", 100 << 20)
    ]
    assert any(each.bytes >= 100 << 20 for each in session.records("device_memory_event"))
    (launch,) = session.records("command_buffer_launch")
    assert [each.command_buffer_id for each in session.records("dispatch")].count(
        launch.command_buffer_id
    ) == 2
    assert {"gpu_use", "gpu_memory"} <= {row["name"] for row in session.report()["metrics"]}


def test_kernels_agree_with_torch_profiler(capture, matrix):
    """Last, since torch.profiler may keep its subscription to CUPTI."""

    def work():
        for _ in range(20):
            (matrix @ matrix).relu_()
        torch.cuda.synchronize()

    with capture("dispatch_events", **CUDA) as session:
        work()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as theirs:
        work()
    kernels = [
        event
        for event in theirs.events()
        if event.device_type.name == "CUDA" and not event.name.startswith("Mem")
    ]
    ours = session.records("dispatch")
    assert Counter(record.name for record in ours) == Counter(event.name for event in kernels)
    assert sum(each.wall_ns for each in ours) / 1e3 == pytest.approx(
        sum(each.device_time for each in kernels), rel=0.1
    )
