"""What a stack can be weighed by."""

from typing import NamedTuple


class Weight(NamedTuple):
    summary: str
    unit: str
    kinds: tuple[str, ...]
    """The tables that it comes from."""


WEIGHTS = {
    "wall": Weight("sampled wall time", "nanoseconds", ("sample",)),
    "cpu": Weight("sampled CPU time", "nanoseconds", ("sample",)),
    "ops": Weight("time in ops and traced calls", "nanoseconds", ("op", "call")),
    "device": Weight("time in kernels and copies", "nanoseconds", ("dispatch", "device_queue_event")),
    "allocated": Weight("bytes allocated", "bytes", ("memory_site", "run_memory_site")),
    "peak": Weight("bytes held at the peak", "bytes", ("memory_site", "run_memory_site")),
    "leaked": Weight("bytes never freed", "bytes", ("memory_site", "run_memory_site")),
}
