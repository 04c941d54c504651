"""OpenCL, through a layer that the loader puts in front of every driver."""

import os
import sys
from collections.abc import Iterator

from profiling_spec.errors import Problem
from profiling_spec.families import DataFamily
from profiling_spec.producer import (
    Assignment,
    Backend,
    Capture,
    CommandCapture,
    CommandContext,
    ProducerContext,
)
from profspec.backends.device.offer import CAPABILITIES, LIGHTWEIGHT, refuse_predicate

_LAYERS = "OPENCL_LAYERS"
_UNTIMED = "OpenCL gives no times for the commands in a command buffer, only for the launch of a whole one"


def _vendor_folders() -> Iterator[str]:
    """Where loaders look: the system's, conda's and the one in pyopencl's wheel."""
    yield os.environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors"
    for prefix in filter(None, (sys.prefix, os.environ.get("CONDA_PREFIX"))):
        yield os.path.join(prefix, "etc", "OpenCL", "vendors")
    yield from (os.path.join(entry, "pyopencl", ".libs") for entry in sys.path if isinstance(entry, str))


def _names_a_driver(folder: str) -> bool:
    try:
        return any(name.endswith(".icd") for name in os.listdir(folder))
    except (OSError, ValueError):
        return False


def _absent() -> str | None:
    """Goes by files alone: asking a loader would initialise OpenCL, before the program has set its own variables."""
    chosen = os.environ.get("OCL_ICD_VENDORS")
    if os.environ.get("OCL_ICD_FILENAMES") or (chosen and not os.path.isdir(chosen)):
        return None
    if any(map(_names_a_driver, [chosen] if chosen else _vendor_folders())):
        return None
    return f"no OpenCL driver is installed: {chosen or next(_vendor_folders())} holds no .icd file"


def _with_layer(layers: str | None) -> str:
    from profspec.backends.device.library import PATH

    return ":".join(dict.fromkeys(filter(None, [*(layers or "").split(":"), PATH])))


def _explain(error: int) -> tuple[str, str]:
    return "memory ran out", "free some"


class Layer:
    name = "layer"
    capabilities = CAPABILITIES

    def refusals(self, assignment: Assignment) -> Iterator[Problem]:
        from profspec.backends.device import library

        yield from refuse_predicate(assignment, "command_index", _UNTIMED, "filter by command_buffer_id")
        if assignment.families & (DataFamily.DISPATCH_EVENTS | DataFamily.DEVICE_QUEUE_EVENTS):
            remedy = "select command_region_events, without dispatch_events and device_queue_events"
            yield from refuse_predicate(assignment, "command_buffer_id", _UNTIMED, remedy)
        if ":" in library.PATH:
            reason = f"{_LAYERS} cannot name {library.PATH}, which holds a colon"
            yield Problem("backends", reason, "install profspec in another folder", value="opencl")
        if library.load().profspec_opencl_bypassed() and assignment.command is None:
            yield Problem(
                "backends",
                "OpenCL is already initialised in this process, and a layer cannot be added afterwards",
                "use `profspec run`, or begin a session before the first OpenCL call, or start the program with\n"
                f"{_LAYERS}={library.PATH}",
                value="opencl",
            )

    def start(self, context: ProducerContext) -> Capture:
        return _LayerCapture(context)

    def prepare(self, context: CommandContext) -> CommandCapture:
        from profspec.backends.device import library, spool

        layers = {_LAYERS: _with_layer(context.environment.get(_LAYERS))}
        return spool.prepare(library.Api.OPENCL, context, layers, _explain)


class _LayerCapture:
    """Names the layer in the process's environment, which a loader reads when OpenCL is first used.

    `os.environ` does not show it. Once the layer is in use the variable stays: a second loader may still come,
    and changing the environment is not safe while a driver's threads read it.
    """

    _open = 0
    _named = False

    def __init__(self, context: ProducerContext) -> None:
        from profspec.backends.device import library

        self._library, self._recorder = library.load(), context.recorder
        self._listener = library.Listener(library.Api.OPENCL, context, _explain)
        if not _LayerCapture._named:
            os.putenv(_LAYERS, _with_layer(os.environ.get(_LAYERS)))
            _LayerCapture._named = True
        _LayerCapture._open += 1

    def flush(self) -> None:
        self._listener.flush()

    def stop(self) -> None:
        self._listener.stop()
        if self._library.profspec_opencl_bypassed():
            self._recorder.fail(
                f"opencl: the program used OpenCL without the layer. It changed {_LAYERS}, or its libOpenCL "
                "takes no layers, as NVIDIA's does not; use ocl-icd 2.3 or later, or Khronos's loader"
            )
        self.abandon()

    def abandon(self) -> None:
        _LayerCapture._open -= 1
        if _LayerCapture._open or self._library.profspec_opencl_loaders():
            return
        _LayerCapture._named = False
        if _LAYERS in os.environ:
            os.putenv(_LAYERS, os.environ[_LAYERS])
        else:
            os.unsetenv(_LAYERS)


backend = Backend(
    name="opencl",
    summary="kernels, copies and buffers on OpenCL devices",
    producers=[Layer()],
    lightweight_families=LIGHTWEIGHT,
    absent=_absent,
)
