"""CUDA, through CUPTI's activity API and NVML, both loaded at run time. Unverified: it has never run on a GPU."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator

from profiling_spec.errors import Problem
from profiling_spec.producer import (
    Assignment,
    Backend,
    Capture,
    CommandCapture,
    CommandContext,
    ProducerContext,
)
from profspec.backends.device.nvml import Metrics
from profspec.backends.device.offer import CAPABILITIES, LIGHTWEIGHT, refuse_predicate

_NAMES = ("libcupti.so.13", "libcupti.so.12")
"""The versions whose records native/device/cuda/api.h describes."""
_INJECTION = "CUDA_INJECTION64_PATH"
_NO_CUPTI = (
    "CUPTI 12 or 13 cannot be loaded",
    "pip install nvidia-cuda-cupti (nvidia-cuda-cupti-cu12 for CUDA 12), or set CUDA_HOME to a toolkit",
)
_NO_PRIVILEGE = (
    "the driver keeps profiling for administrators",
    "run with CAP_SYS_ADMIN, or load the nvidia module with NVreg_RestrictProfilingToAdminUsers=0",
)
_RIVAL = (
    "CUPTI already has another subscriber, such as torch.profiler, Nsight or a sanitizer",
    "run one of them at a time",
)
_ERRORS = {
    -2: _NO_CUPTI,
    -1: ("memory ran out", "free some"),
    35: _NO_PRIVILEGE,
    39: _RIVAL,
    40: _NO_PRIVILEGE,
}


def _explain(error: int) -> tuple[str, str]:
    return _ERRORS.get(
        error, (f"CUPTI failed with error {error}", "check that CUPTI suits the driver's version")
    )


def _loads(library: str) -> bool:
    import ctypes

    try:
        ctypes.CDLL(library, os.RTLD_LAZY)
    except OSError:
        return False
    return True


def _absent() -> str | None:
    # Without a driver, CUPTI only answers "unknown error".
    return None if _loads("libcuda.so.1") else "no NVIDIA driver is installed: libcuda.so.1 cannot be loaded"


def _candidates() -> Iterator[str]:
    """The copy that the program has loaded comes first: two copies cannot share a driver."""
    with contextlib.suppress(OSError), open("/proc/self/maps", "rb") as maps:
        for line in maps:
            path = os.fsdecode(line.rstrip(b"\n").split(maxsplit=5)[-1])
            if os.path.basename(path).startswith("libcupti.so"):
                yield path
    toolkit = os.environ.get("CUDA_HOME") or "/usr/local/cuda"
    wheels = [os.path.join(entry, "nvidia") for entry in sys.path if isinstance(entry, str)]
    folders = [os.path.join(root, part, "lib") for root in wheels for part in ("cu13", "cuda_cupti")]
    folders += [os.path.join(toolkit, "extras", "CUPTI", "lib64"), os.path.join(toolkit, "lib64")]
    yield from filter(os.path.isfile, (os.path.join(folder, name) for folder in folders for name in _NAMES))
    yield from _NAMES


@functools.cache
def _find_cupti() -> str | None:
    return next(filter(_loads, _candidates()), None)


class Activity:
    name = "cupti"
    capabilities = CAPABILITIES

    def refusals(self, assignment: Assignment) -> Iterator[Problem]:
        reason = "CUPTI names a graph's nodes by ids, which are no places in the graph"
        yield from refuse_predicate(assignment, "command_index", reason, "filter by command_buffer_id")
        if not _find_cupti():
            yield Problem("backends", *_NO_CUPTI, value="cuda")

    def start(self, context: ProducerContext) -> Capture:
        from profspec.backends.device import library

        if error := library.load().profspec_cuda_load(os.fsencode(_find_cupti() or "")):
            raise library.refusal(library.Api.CUDA, context.assignment, *_explain(error))
        return library.Listener(library.Api.CUDA, context, _explain)

    def prepare(self, context: CommandContext) -> CommandCapture:
        from profspec.backends.device import library, spool

        if context.environment.get(_INJECTION) not in (None, "", library.PATH):
            reason = f"{_INJECTION} already names another tool"
            raise library.refusal(library.Api.CUDA, context.assignment, reason, _RIVAL[1])
        injection = {_INJECTION: library.PATH}
        return spool.prepare(library.Api.CUDA, context, injection, _explain, _find_cupti() or "")


backend = Backend(
    name="cuda",
    summary="kernels, copies, graphs and metrics of NVIDIA GPUs (UNVERIFIED: never run on a GPU)",
    producers=[Activity(), Metrics()],
    lightweight_families=LIGHTWEIGHT,
    absent=_absent,
)
