"""Why this machine cannot give a counter, and what to do about it. Each probe returns a reason and a remedy."""

import errno
import os

from profspec.backends.cpu.counter_catalog import CATALOG, HARDWARE, IO, SOFTWARE

Obstacle = tuple[str, str]

_SEE_COUNTERS = "see `profspec list counters` for those that work"
_EFFICIENCY_CORES = "/sys/bus/event_source/devices/cpu_atom"


def obstacle_to(counter: str, ranges: bool) -> Obstacle | None:
    source = CATALOG[counter].source
    if source in (HARDWARE, SOFTWARE):
        return _obstacle_to_event(counter, ranges)
    return obstacle_to_io() if source == IO else None


def obstacle_to_io() -> Obstacle | None:
    try:
        for path in ("/proc/thread-self/io", "/proc/self/io"):
            os.close(os.open(path, os.O_RDONLY))
    except PermissionError:
        return (
            "the process has changed its user, so the kernel no longer lets it read /proc/self/io",
            "start it as that user, or call prctl(PR_SET_DUMPABLE, 1) after the change",
        )
    except OSError as error:
        reason = f"/proc/self/io cannot be opened: {error.strerror}"
        return reason, "it needs /proc, and a kernel built with CONFIG_TASK_IO_ACCOUNTING"
    return None


def obstacle_to_all(counters: list[str], ranges: bool) -> Obstacle | None:
    """For counters that each work alone."""
    from profspec.native import _native

    error = _native.probe_events(counters, ranges)
    if error in (errno.ENOSPC, errno.EINVAL):
        return (
            "the processor cannot count all of these at once, and taking turns would give estimates",
            "ask for fewer hardware counters; counter_ranges needs two registers for each",
        )
    return (f"perf_event_open failed: {os.strerror(error)}", _SEE_COUNTERS) if error else None


def _obstacle_to_event(counter: str, ranges: bool) -> Obstacle | None:
    from profspec.native import _native

    hardware = CATALOG[counter].source == HARDWARE
    error = _native.probe_events([counter], ranges)
    if hardware and not error and os.path.exists(_EFFICIENCY_CORES):
        return "this processor has two kinds of core, and the counter would miss one of them", _SEE_COUNTERS
    if not error:
        return None
    if error in (errno.EACCES, errno.EPERM):
        return _forbidden(counter)
    if hardware and error in (errno.ENOENT, errno.EOPNOTSUPP, errno.ENODEV):
        return (
            "the kernel exposes no such hardware counter here, as is usual in a virtual machine",
            _SEE_COUNTERS,
        )
    if error == errno.ENOSPC:
        return (
            "other users hold the processor's counters, and taking turns would give estimates",
            "stop the other profiler, or free a register with `sysctl kernel.nmi_watchdog=0`",
        )
    if error == errno.EINVAL and ranges and not _native.probe_events([counter], False):
        return "counting it for the whole process needs Linux 5.13", "select counter_samples alone"
    return f"perf_event_open failed: {os.strerror(error)}", _SEE_COUNTERS


def _forbidden(counter: str) -> Obstacle:
    try:
        with open("/proc/sys/kernel/perf_event_paranoid", "rb") as setting:
            level = int(setting.read())
    except (OSError, ValueError):
        level = 0
    if level >= 2:
        reason = (
            f"kernel.perf_event_paranoid is {level}, and a count without the kernel's part would be wrong"
        )
        remedy = "run `sysctl kernel.perf_event_paranoid=1`, or grant CAP_PERFMON"
    else:
        reason = "a security policy, such as a container's seccomp profile, forbids perf_event_open"
        remedy = "allow that call, or grant CAP_PERFMON"
    instead = CATALOG[counter].unprivileged
    return reason, f"{remedy}; or use {instead}, without privilege" if instead else remedy
