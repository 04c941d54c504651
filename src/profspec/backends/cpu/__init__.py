"""The host: what Python's threads, tasks and pools are doing."""

from profiling_spec.families import DataFamily
from profiling_spec.producer import Backend
from profspec.backends.cpu.counters import Counters
from profspec.backends.cpu.events import HostEvents
from profspec.backends.cpu.metadata import Metadata
from profspec.backends.cpu.metrics import Metrics
from profspec.backends.cpu.sampler import Sampler
from profspec.backends.cpu.tracing import Calls, Lines

backend = Backend(
    name="cpu",
    summary="Python threads, tasks and pools on the host",
    producers=[
        Metadata(),
        HostEvents(),
        Metrics(),
        Counters(),
        Calls(),
        Lines(),
        # Last, so that it is started last and stopped first, and sees little of the others' set-up.
        Sampler(),
    ],
    lightweight_families=(
        DataFamily.QUEUE_EVENTS | DataFamily.HOST_EXECUTION_EVENTS | DataFamily.EXECUTABLE_METADATA
    ),
)
