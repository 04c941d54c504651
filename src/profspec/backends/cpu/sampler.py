"""Stack samples of every thread and suspended task. The sampler itself is in native/sample/."""

from collections.abc import Iterator

from profiling_spec.errors import Problem
from profiling_spec.families import DataFamily
from profiling_spec.producer import Assignment, Capabilities, Capture, ProducerContext

# Waking a thread takes some 10 µs, so past this most ticks would be missed on any machine.
MAX_RATE_HZ = 20_000


class Sampler:
    name = "sampler"
    capabilities = Capabilities(DataFamily.STACK_SAMPLES)

    def refusals(self, assignment: Assignment) -> Iterator[Problem]:
        rate = assignment.options.sampling.rate_hz
        if rate > MAX_RATE_HZ:
            yield Problem(
                "sampling.rate_hz",
                f"the sampler cannot hold more than {MAX_RATE_HZ} Hz",
                "lower the rate, or use tracing.python_calls to see every call",
                value=str(rate),
            )

    def start(self, context: ProducerContext) -> Capture:
        from profspec.native import _native
        from profspec.native.feeds import HookCapture, native_recorder

        recorder = native_recorder(context)

        def stop() -> None:
            if not _native.stop_sampling(recorder):
                context.recorder.report_problem(
                    "the kernel does not say what threads wait for, so waits for the GIL are shown as blocked"
                )

        _native.start_sampling(recorder, round(1e9 / context.assignment.options.sampling.rate_hz))
        return HookCapture(stop, flush=lambda: _native.sample_waiting_tasks(recorder))
