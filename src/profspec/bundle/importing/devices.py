"""The kernels and copies of a PyTorch trace. Unverified: no test has a trace from a real GPU."""

from collections.abc import Collection
from typing import Any

from profiling_spec.records import DeviceQueueEvent, Dispatch, Op
from profspec.bundle.foreign.chrome import integer
from profspec.bundle.importing.spans import DEVICE_CATEGORIES, Span

_COPIES = {"HtoD": "copy_to_device", "DtoH": "copy_to_host", "DtoD": "copy_on_device"}


def families(categories: Collection[str]) -> list[str]:
    """PyTorch records kernels and copies together, so either shows that none of the other is missing."""
    seen = "cuda_runtime" in categories and any(category in categories for category in DEVICE_CATEGORIES)
    return ["dispatch_events", "device_queue_events"] if seen else []


def is_work(span: Span, details: dict[str, Any]) -> bool:
    return span.category in DEVICE_CATEGORIES and "stream" in details


def work(span: Span, details: dict[str, Any], launch: Op | None) -> Dispatch | DeviceQueueEvent:
    """`launch` is the call on the host that enqueued it."""
    known: dict[str, Any] = {
        "api": "cuda",
        "device_ordinal": integer(details.get("device")),
        "queue_ordinal": integer(details.get("stream")),
    }
    if launch:
        known |= {"enqueued": launch.start, "thread": launch.thread, "run": launch.run, "op": launch.parent}
    if span.category == "kernel":
        return Dispatch(span.name, span.start, span.wall_ns, **known)
    copy = next((name for mark, name in _COPIES.items() if mark in span.name), span.name)
    name = "fill" if span.category == "gpu_memset" else copy
    return DeviceQueueEvent(name, span.start, span.wall_ns, bytes=integer(details.get("bytes")), **known)
