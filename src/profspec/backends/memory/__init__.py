"""Host memory: what the code asked for, what the allocators gave and hold, and what the machine backs."""

from profiling_spec.producer import Backend
from profspec.backends.memory.allocations import Allocations

backend = Backend(
    name="memory",
    summary="allocations of Python and of native libraries, with allocator statistics",
    producers=[Allocations()],
)
