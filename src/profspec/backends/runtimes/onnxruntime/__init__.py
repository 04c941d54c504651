"""ONNX Runtime, through the profiler that it can attach to a single inference."""

import sys
from collections.abc import Iterator

from profiling_spec.errors import Problem
from profiling_spec.producer import Assignment, Backend, Capture, ProducerContext
from profspec.backends.runtimes.offer import CAPABILITIES, MEMORY, NODES, missing_package


class Nodes:
    name = "nodes"
    capabilities = CAPABILITIES

    def refusals(self, assignment: Assignment) -> Iterator[Problem]:
        from profspec.backends.runtimes.onnxruntime import run_options

        # Before the program has imported it, only its version can be known. The layout is checked then.
        module = sys.modules.get(run_options.MODULE) if assignment.command is None else None
        too_old = run_options.why_too_old(for_memory=MEMORY in assignment.families)
        if reason := too_old or (module and run_options.why_unusable(module)):
            yield Problem("backends", reason, run_options.REMEDY, value="onnxruntime")

    def start(self, context: ProducerContext) -> Capture:
        from profspec.backends.runtimes.onnxruntime.hooks import HOOKS

        return HOOKS.listen(context)


backend = Backend(
    name="onnxruntime",
    summary="the nodes of ONNX Runtime models, and their arena's memory",
    producers=[Nodes()],
    lightweight_families=NODES,
    absent=lambda: missing_package("onnxruntime"),
)
