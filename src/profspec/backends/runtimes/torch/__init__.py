"""PyTorch, through the profiler that it keeps for each thread."""

import sys
from collections.abc import Iterator

from profiling_spec.errors import Problem
from profiling_spec.producer import Assignment, Backend, Capture, ProducerContext
from profspec.backends.runtimes.offer import CAPABILITIES, NODES, missing_package


class Operators:
    name = "operators"
    capabilities = CAPABILITIES

    def refusals(self, assignment: Assignment) -> Iterator[Problem]:
        if assignment.command is None and "torch" in sys.modules:
            from profspec.backends.runtimes.torch.threads import THREADS

            if THREADS.rival_is_running():
                reason = "the program's own torch.profiler is running, and PyTorch has room for one profiler"
                yield Problem(
                    "backends", reason, "end it first, or remove torch from backends", value="torch"
                )

    def start(self, context: ProducerContext) -> Capture:
        from profspec.backends.runtimes.torch.threads import THREADS

        return THREADS.listen(context)


backend = Backend(
    name="torch",
    summary="PyTorch's operators, and what they allocate",
    producers=[Operators()],
    lightweight_families=NODES,
    absent=lambda: missing_package("torch"),
)
