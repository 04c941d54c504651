"""Clocks, power, temperature, memory and use of NVIDIA GPUs. Unverified: it has never run on a GPU."""

import _thread
import functools
import os
import time
import weakref
from collections.abc import Callable, Iterator
from importlib import import_module
from typing import Any

from profiling_spec.errors import Problem
from profiling_spec.families import DataFamily
from profiling_spec.producer import Assignment, Capabilities, Capture, ProducerContext
from profiling_spec.records import Metric, MetricSample, Text

_GAUGES: dict[Metric, Callable[[Any, Any], float]] = {
    Metric("gpu_use", "%", Text("share of NVML's last period in which a kernel ran")): (
        lambda nvml, gpu: nvml.nvmlDeviceGetUtilizationRates(gpu).gpu
    ),
    Metric("gpu_memory", "bytes", Text("device memory in use, by all processes")): (
        lambda nvml, gpu: nvml.nvmlDeviceGetMemoryInfo(gpu).used
    ),
    Metric("gpu_clock", "MHz", Text("clock of the multiprocessors")): (
        lambda nvml, gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_SM)
    ),
    Metric("gpu_memory_clock", "MHz", Text("clock of the device's memory")): (
        lambda nvml, gpu: nvml.nvmlDeviceGetClockInfo(gpu, nvml.NVML_CLOCK_MEM)
    ),
    Metric("gpu_power", "W", Text("power drawn by the board")): (
        lambda nvml, gpu: nvml.nvmlDeviceGetPowerUsage(gpu) / 1000
    ),
    Metric("gpu_temperature", "C", Text("temperature of the die")): (
        lambda nvml, gpu: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU)
    ),
}

_running: "weakref.WeakSet[_Readings]" = weakref.WeakSet()


class Metrics:
    name = "nvml"
    capabilities = Capabilities(DataFamily.DEVICE_METRICS)

    def refusals(self, assignment: Assignment) -> Iterator[Problem]:
        refuse = functools.partial(Problem, "data_families", value="device_metrics")
        try:
            nvml = import_module("pynvml")
        except ImportError:
            yield refuse("NVML's Python binding is not installed", "pip install 'profspec[cuda]'")
            return
        try:
            nvml.nvmlInit()
            nvml.nvmlShutdown()
        except nvml.NVMLError as error:
            yield refuse(f"NVML cannot start: {error}", "check that nvidia-smi works")

    def start(self, context: ProducerContext) -> Capture:
        _park_across_forks()
        return _Readings(context)


@functools.cache
def _park_across_forks() -> None:
    """`os.fork` warns if the process has other threads."""

    def for_all(action: Callable[["_Readings"], None]) -> Callable[[], None]:
        def apply() -> None:
            for readings in list(_running):
                action(readings)

        return apply

    os.register_at_fork(
        before=for_all(_Readings.park),
        after_in_parent=for_all(_Readings.resume),
        after_in_child=_running.clear,
    )


class _Readings:
    """Reads every GPU at each interval, on a thread that `threading` does not list."""

    def __init__(self, context: ProducerContext) -> None:
        self._context = context
        self._nvml = nvml = import_module("pynvml")
        self._stop, self._stopped = _thread.allocate_lock(), _thread.allocate_lock()
        self._tid: int | None = None
        nvml.nvmlInit()
        try:
            gpus = [nvml.nvmlDeviceGetHandleByIndex(index) for index in range(nvml.nvmlDeviceGetCount())]
            self._gauges = [
                (f"nvml:{index}", metric.name, functools.partial(read, nvml, gpu))
                for index, gpu in enumerate(gpus)
                for metric, read in _GAUGES.items()
            ]
            for metric in _GAUGES:
                context.recorder.write(metric)
            self._read()
            self.resume()
        except BaseException:
            nvml.nvmlShutdown()
            raise
        _running.add(self)

    def _read(self) -> None:
        recorder = self._context.recorder
        for gauge in list(self._gauges):
            device, name, read = gauge
            try:
                recorder.write(MetricSample(self._context.now(), name, float(read()), device))
            except self._nvml.NVMLError_NotSupported:
                self._gauges.remove(gauge)
                recorder.report_problem(f"{device} does not report {name}")
            except self._nvml.NVMLError as error:
                recorder.count_loss(DataFamily.DEVICE_METRICS, f"NVML: {error}")

    def _run(self) -> None:
        from profspec.native import _native

        interval = self._context.assignment.options.metrics.interval_ns / 1e9
        try:
            self._tid = _thread.get_native_id()
            _native.meet_thread(True)
            due = time.monotonic() + interval
            while not self._stop.acquire(timeout=max(0, due - time.monotonic())):
                self._read()
                missed = int((time.monotonic() - due) / interval)
                if missed and self._gauges:
                    cause = "the reader was late"
                    self._context.recorder.count_loss(
                        DataFamily.DEVICE_METRICS, cause, missed * len(self._gauges)
                    )
                due += interval * (missed + 1)
        finally:
            self._stopped.release()

    def resume(self) -> None:
        if self._stopped.acquire(blocking=False):
            self._stop.acquire(blocking=False)
            _thread.start_new_thread(self._run, ())

    def park(self) -> None:
        from profspec.native import _native

        if self._stopped.locked():
            self._stop.release()
            with self._stopped:
                _native.await_thread_exit(self._tid or 0)

    def flush(self) -> None:
        pass

    def stop(self) -> None:
        _running.discard(self)
        self.park()
        self._read()
        self._nvml.nvmlShutdown()
