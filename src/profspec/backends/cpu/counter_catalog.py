"""The host's counters. native/count/counter.h has the same names."""

from profiling_spec.values import frozen

CLOCK, USAGE, IO, GC = "clock_gettime", "getrusage", "/proc/self/io", "gc.callbacks"
HARDWARE, SOFTWARE = "perf_event_open (hardware)", "perf_event_open (software)"


@frozen
class HostCounter:
    unit: str
    source: str
    summary: str
    unprivileged: str = ""
    """What counts the same without privilege."""


CATALOG = {
    "cpu_time": HostCounter("ns", CLOCK, "time on a processor"),
    "user_time": HostCounter("ns", USAGE, "the part of cpu_time outside the kernel"),
    "system_time": HostCounter("ns", USAGE, "the part of cpu_time in the kernel"),
    "minor_faults": HostCounter("count", USAGE, "page faults served from memory"),
    "major_faults": HostCounter("count", USAGE, "page faults that waited for storage"),
    "voluntary_switches": HostCounter("count", USAGE, "waits: for I/O, a lock, the GIL or a sleep"),
    "involuntary_switches": HostCounter("count", USAGE, "times that the kernel took the processor away"),
    "read_bytes": HostCounter("bytes", IO, "bytes returned by read calls, cached or not"),
    "write_bytes": HostCounter("bytes", IO, "bytes taken by write calls"),
    "gc_collections": HostCounter("count", GC, "runs of Python's garbage collector"),
    "gc_time": HostCounter("ns", GC, "wall time in Python's garbage collector"),
    "cycles": HostCounter("count", HARDWARE, "processor cycles"),
    "instructions": HostCounter("count", HARDWARE, "instructions retired"),
    "cache_references": HostCounter("count", HARDWARE, "accesses to the last-level cache"),
    "cache_misses": HostCounter("count", HARDWARE, "misses of the last-level cache"),
    "branches": HostCounter("count", HARDWARE, "branches retired"),
    "branch_misses": HostCounter("count", HARDWARE, "branches mispredicted"),
    "cpu_clock": HostCounter("ns", SOFTWARE, "time on a processor, by its own timer", "cpu_time"),
    "task_clock": HostCounter("ns", SOFTWARE, "time on a processor, by the task's clock", "cpu_time"),
    "page_faults": HostCounter(
        "count", SOFTWARE, "page faults of either kind", "minor_faults and major_faults"
    ),
    "context_switches": HostCounter(
        "count", SOFTWARE, "switches of either kind", "voluntary_switches and involuntary_switches"
    ),
    "cpu_migrations": HostCounter("count", SOFTWARE, "moves to another processor"),
    "alignment_faults": HostCounter("count", SOFTWARE, "unaligned accesses that the kernel fixed up"),
    "emulation_faults": HostCounter("count", SOFTWARE, "instructions that the kernel emulated"),
}
