"""All that a producer might leave behind in a process, as things that can be compared."""

import contextlib
import ctypes
import gc
import os
import signal
import sys
import threading
import tracemalloc
import types
from collections.abc import Iterator
from pathlib import Path

import attrs

_CODE = (
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodDescriptorType,
    types.WrapperDescriptorType,
    type,
    staticmethod,
    classmethod,
    property,
)
_MONITORING_TOOLS = 6


@attrs.frozen
class ProcessState:
    hooks: dict[str, object]
    code: dict[tuple[str, ...], object]
    """The functions and classes of every module, and the methods of those classes."""
    files: set[str]
    resources: set[str]
    """Threads and descriptors."""
    libraries: set[str]


def process_state(folder: Path) -> ProcessState:
    gc.collect()  # What is merely garbage may still hold a descriptor.
    return ProcessState(
        hooks=dict(_hooks()),
        code=dict(_code()),
        files={f"the file {path.relative_to(folder)}" for path in folder.rglob("*")},
        resources={*_threads(), *_descriptors()},
        libraries={name for name, space in _namespaces() if str(space.get("__file__")).endswith(".so")},
    )


def left_since(before: ProcessState, after: ProcessState) -> list[str]:
    """Hooks and files. Threads and descriptors are for the caller to judge."""
    hooks = [
        name for name in {*before.hooks, *after.hooks} if before.hooks.get(name) != after.hooks.get(name)
    ]
    patches = [".".join(key) for key, value in before.code.items() if after.code.get(key) is not value]
    return sorted(
        [
            *(f"a change to {name}" for name in hooks),
            *(f"a patch on {name}" for name in patches),
            *after.files - before.files,
        ]
    )


def _hooks() -> Iterator[tuple[str, object]]:
    yield "sys.settrace", sys.gettrace()
    yield "sys.setprofile", sys.getprofile()
    yield "threading.settrace", threading.gettrace()
    yield "threading.setprofile", threading.getprofile()
    yield "gc.callbacks", list(gc.callbacks)
    yield "sys.meta_path", list(sys.meta_path)
    yield "tracemalloc", tracemalloc.is_tracing()
    for number in signal.valid_signals():
        yield f"the handler of signal {int(number)}", signal.getsignal(number)
    for name, value in os.environ.items():
        yield f"the variable {name}", value
    if monitoring := getattr(sys, "monitoring", None):
        for tool in range(_MONITORING_TOOLS):
            yield f"sys.monitoring tool {tool}", monitoring.get_tool(tool)
    for domain, name in enumerate(("raw", "mem", "object")):
        allocator = (ctypes.c_void_p * 5)()
        ctypes.pythonapi.PyMem_GetAllocator(domain, allocator)
        yield f"Python's {name} allocator", list(allocator)
    interpreter = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyInterpreterState_Get", ctypes.pythonapi))
    evaluator = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
    yield (
        "the frame evaluator",
        evaluator(("_PyInterpreterState_GetEvalFrameFunc", ctypes.pythonapi))(interpreter()),
    )


def _namespaces() -> Iterator[tuple[str, dict[str, object]]]:
    for name, module in list(sys.modules.items()):
        # Asking a lazy module for an attribute would import it.
        if issubclass(type(module), types.ModuleType):
            yield name, object.__getattribute__(module, "__dict__")


def _code() -> Iterator[tuple[tuple[str, ...], object]]:
    seen = set()
    for module, space in _namespaces():
        for name, value in list(space.items()):
            if not issubclass(type(value), _CODE):
                continue
            yield (module, name), value
            if issubclass(type(value), type) and id(value) not in seen:
                seen.add(id(value))
                for member, method in list(type.__getattribute__(value, "__dict__").items()):
                    if issubclass(type(method), _CODE):
                        yield (module, name, member), method


def _threads() -> Iterator[str]:
    for tid in os.listdir("/proc/self/task"):
        yield f"the thread {tid}"


def _descriptors() -> Iterator[str]:
    for number in os.listdir("/proc/self/fd"):
        with contextlib.suppress(OSError):  # The listing's own has been closed.
            yield f"descriptor {number} ({os.readlink(f'/proc/self/fd/{number}')})"
