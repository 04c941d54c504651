"""What the backends of ONNX Runtime and PyTorch have in common."""

import itertools
import sys
import time
from importlib.util import find_spec

from profiling_spec.families import DataFamily
from profiling_spec.producer import Capabilities

NODES, MEMORY = DataFamily.HOST_EXECUTION_EVENTS, DataFamily.MEMORY_EVENTS
CAPABILITIES = Capabilities(NODES | MEMORY, predicates=["executable_function_pattern"])

node_ids = itertools.count(1 << 40)
"""Far from those of `profspec.op`, with which they share a table."""


def missing_package(name: str) -> str | None:
    if sys.modules.get(name) or (name not in sys.modules and find_spec(name)):
        return None
    return f"the package {name} is not installed; pip install 'profspec[{name}]'"


def wall_clock_lead() -> int:
    """CLOCK_REALTIME, which both runtimes use, less CLOCK_MONOTONIC. The tightest reading is the one not preempted."""
    readings = [(time.monotonic_ns(), time.time_ns(), time.monotonic_ns()) for _ in range(3)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return wall - (before + after) // 2
