"""The host's metrics, which native/gauge/ reads at intervals."""

import os
from collections.abc import Iterator

from profiling_spec.errors import Problem
from profiling_spec.families import DataFamily
from profiling_spec.producer import Assignment, Capabilities, Capture, ProducerContext
from profiling_spec.records import Metric, Text
from profspec.backends.cpu.counter_probes import obstacle_to_io

_STATUS = "/proc/self/status"

_METRICS = [
    ("cpu_use", "%", False, "CPU time over wall time since the reading before; 100 is one busy core"),
    ("cpu_time", "ns", True, "CPU time of the program's threads since the session began"),
    ("resident_memory", "bytes", False, "memory of the process that is in RAM"),
    ("threads", "count", False, "the program's threads"),
    ("descriptors", "count", False, "the program's open file descriptors"),
    ("read_bytes", "bytes", True, "bytes returned by read calls since the session began"),
    ("write_bytes", "bytes", True, "bytes taken by write calls since the session began"),
    ("cgroup_cpu_limit", "cores", False, "the control group's CPU quota"),
    ("cgroup_periods", "count", True, "quota periods in which the control group ran"),
    ("cgroup_throttled_periods", "count", True, "periods in which the control group used up its quota"),
    ("cgroup_throttled_time", "ns", True, "time for which the control group was held back, over all cores"),
    ("cgroup_memory", "bytes", False, "memory charged to the control group, file cache included"),
    ("cgroup_memory_limit", "bytes", False, "the most memory that the control group may have"),
]
"""Each one's name, unit, whether it is cumulative, and description."""


class Metrics:
    name = "metrics"
    capabilities = Capabilities(DataFamily.DEVICE_METRICS)

    def refusals(self, assignment: Assignment) -> Iterator[Problem]:
        if not os.path.exists(_STATUS):
            yield Problem(
                "data_families", "the host's metrics come from /proc", "mount it", value="device_metrics"
            )
        elif obstacle := obstacle_to_io():
            yield Problem("data_families", *obstacle, value="device_metrics")

    def start(self, context: ProducerContext) -> Capture:
        from profspec.backends.cpu.cgroups import Figure, cgroup_figures
        from profspec.native import _native
        from profspec.native.feeds import HookCapture, native_recorder

        figures = {"resident_memory": Figure(_STATUS, "VmRSS:", 1024), **cgroup_figures()}
        for name, unit, cumulative, description in _METRICS:
            if name in figures or not name.startswith("cgroup_"):
                context.recorder.write(Metric(name, unit, Text(description), cumulative))
        files = [(name, os.fsencode(each.path), each.key, each.scale) for name, each in figures.items()]
        recorder = native_recorder(context)
        _native.start_metrics(recorder, context.assignment.options.metrics.interval_ns, files)
        return HookCapture(lambda: _native.stop_metrics(recorder))
