"""Two OpenCL devices with two queues each, through pyopencl."""

from pathlib import Path

import numpy
import pyopencl
from captured import Captured

SIZE = 4


class Rig:
    cl = pyopencl

    def capture(self, *families, **profile):
        return Captured(*families or ["dispatch_events"], **{"backends": ["opencl"]} | profile)

    def open(self, profiling=False):
        """Initialises OpenCL, with the layer in place."""
        with self.capture():
            return self.open_plainly(profiling)

    def open_plainly(self, profiling=False):
        flags = pyopencl.command_queue_properties.PROFILING_ENABLE if profiling else 0
        self.devices = pyopencl.get_platforms()[0].get_devices()
        self.context = pyopencl.Context(self.devices)
        self.queues = [
            [pyopencl.CommandQueue(self.context, each, flags) for _ in range(2)] for each in self.devices
        ]
        self.queue = self.queues[0][0]
        source = Path(__file__).with_name("kernels.cl").read_text()
        self.program = pyopencl.Program(self.context, source).build("-DUNUSED=1")
        self.buffer = self.new_buffer()
        return self

    def new_buffer(self):
        flags = pyopencl.mem_flags.COPY_HOST_PTR
        return pyopencl.Buffer(self.context, flags, hostbuf=numpy.zeros(SIZE, numpy.int32))

    def kernel(self, name="add_one", buffer=None):
        kernel = pyopencl.Kernel(self.program, name)
        kernel.set_arg(0, buffer or self.buffer)
        return kernel

    def launch(self, kernel="add_one", queue=None, wait_for=None):
        kernel = self.kernel(kernel) if isinstance(kernel, str) else kernel
        return pyopencl.enqueue_nd_range_kernel(queue or self.queue, kernel, (SIZE,), (1,), wait_for=wait_for)

    def read(self, buffer=None):
        values = numpy.empty(SIZE, numpy.int32)
        pyopencl.enqueue_copy(self.queue, values, buffer or self.buffer)
        return values.tolist()

    def gate(self):
        """An event that holds back the commands which wait for it, and the function that opens it."""
        event = pyopencl.UserEvent(self.context)
        return event, lambda: event.set_status(pyopencl.command_execution_status.COMPLETE)
