"""What the OpenCL layer adds to enqueuing a kernel and waiting for it, on the first device.

The base is the same program with no session, on a queue with the driver's own event profiling on. A loop in C is
the harder case, as it has none of pyopencl's time to hide behind. With no session, the layer only passes calls on.
"""

import ctypes
import os
import subprocess
import tempfile
import time
from pathlib import Path

from measure import paired_ratios, show

import profspec

KERNELS = """
kernel void empty(global float *out, int steps) {}
kernel void busy(global float *out, int steps) {
    float value = out[0];
    for (int step = 0; step < steps; step++) value = value * 0.999f + 1;
    out[0] = value;
}
"""
LOOP = """
#include <stddef.h>
int clEnqueueNDRangeKernel(void *, void *, unsigned, size_t *, size_t *, size_t *, unsigned, void *, void **);
int clFinish(void *), clReleaseEvent(void *);
void loop(void *queue, void *kernel, int count) {
    for (void *event; count--; clReleaseEvent(event)) {
        clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){1}, &(size_t){1}, 0, NULL, &event);
        clFinish(queue);
    }
}
"""
FAMILIES = ["queue_events", "dispatch_events", "device_queue_events", "memory_events"]


def measure(folder: Path) -> None:
    import numpy
    import pyopencl

    def session(families: list[str]) -> profspec.Session:
        profile = {"backends": ["opencl"], "data_families": families}
        return profspec.session(profile, output=folder / "out.pspec", overwrite=True)

    subprocess.run(
        [
            os.environ.get("CC", "cc"),
            "-O2",
            "-shared",
            "-fPIC",
            "-xc",
            "-",
            "-o",
            folder / "loop.so",
            "-lOpenCL",
        ],
        input=LOOP.encode(),
        check=True,
    )
    loop = ctypes.CDLL(str(folder / "loop.so")).loop
    with session(FAMILIES):
        context = pyopencl.create_some_context(interactive=False)
    queue = pyopencl.CommandQueue(context, properties=pyopencl.command_queue_properties.PROFILING_ENABLE)
    program = pyopencl.Program(context, KERNELS).build()
    out = pyopencl.Buffer(context, pyopencl.mem_flags.COPY_HOST_PTR, hostbuf=numpy.zeros(1, numpy.float32))
    empty, busy = pyopencl.Kernel(program, "empty"), pyopencl.Kernel(program, "busy")

    def launch(kernel: pyopencl.Kernel) -> pyopencl.Event:
        event = pyopencl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
        queue.finish()
        return event

    def from_python(kernel: pyopencl.Kernel, count: int) -> None:
        for _ in range(count):
            launch(kernel)

    def from_c(kernel: pyopencl.Kernel, count: int) -> None:
        loop(ctypes.c_void_p(queue.int_ptr), ctypes.c_void_p(kernel.int_ptr), count)

    empty.set_args(out, numpy.int32(0))
    busy.set_args(out, numpy.int32(1_000_000))
    fastest = min((event := launch(busy)).profile.end - event.profile.start for _ in range(5))
    busy.set_args(out, numpy.int32(1e12 / fastest))
    variants = {
        "dispatch_events": lambda: session(["dispatch_events"]),
        "all families": lambda: session(FAMILIES),
    }
    for title, kernel, count, target in (
        ("an empty kernel", empty, 200, 1.10),
        ("a 1 ms kernel", busy, 8, 1.02),
    ):
        for caller, work in (("pyopencl", from_python), ("C", from_c)):
            work(kernel, count)
            began = time.perf_counter()
            work(kernel, count)
            each = (time.perf_counter() - began) / count * 1e6
            ratios = paired_ratios(lambda: work(kernel, count), variants, pairs=101)  # noqa: B023
            show(
                f"Enqueue and finish {title} from {caller} ({each:.0f} us)",
                ratios,
                dict.fromkeys(variants, target),
            )


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(scratch))
