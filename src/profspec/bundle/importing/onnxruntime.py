"""Imports a profile of ONNX Runtime. Each inference is a run."""

import itertools
import re
from collections.abc import Iterable, Iterator

from profiling_spec.records import Op, Run
from profspec.bundle.foreign import onnxruntime as profiles
from profspec.bundle.foreign.chrome import Event, TraceEvents, integer
from profspec.bundle.importing.streams import OPS, Import

_SETUP = ("model_loading_uri", "model_loading_array", "model_loading_proto", "session_initialization")
_OF_INFERENCES = ("model_run", "SequentialExecutor::Execute")
_AFTER_THE_PREFIX = re.compile(r"(_+\d{4}-\d\d-\d\d_[\d_-]+)?(\.json)?(\.gz)?$", re.IGNORECASE)
_ROUNDING_NS = 2000
"""Starts and lengths are each cut to whole microseconds."""


def begins_with(event: Event) -> bool:
    name = str(event.get("name"))
    return profiles.is_own_event(event) and (
        name in (*_SETUP, *_OF_INFERENCES)
        or name.startswith("model_loading")
        or name.endswith("_kernel_time")
    )


def convert(events: Iterator[Event], trace: TraceEvents, job: Import) -> None:
    job.format = profiles.RUNTIME
    model = _AFTER_THE_PREFIX.sub("", job.name)
    ids, run_ids, last = itertools.count(1), itertools.count(1), 0

    def sifted(events: Iterable[Event]) -> Iterator[Event]:
        nonlocal last
        for event in events:
            if event.get("name") == "profile_truncated":
                yield event
            elif (span := profiles.span_of(event)) is None:
                job.losses["events without a readable name or time"] += 1
            else:
                last = max(last, span.end)
                if span.name in _OF_INFERENCES or (
                    event.get("cat") == "Node" and span.name.endswith("_time")
                ):
                    yield event
                elif event.get("cat") == "Session":
                    job.add(Op(span.name, span.start, span.wall_ns, next(ids), thread=span.thread))
                else:
                    job.leave_out(f"events of the category {str(event.get('cat'))[:40]}")

    first = next(events)
    job.begin(0, [OPS], pid=integer(first.get("pid")))
    calls = profiles.Calls(sifted(itertools.chain([first], events)))
    for call in itertools.chain.from_iterable(map(_apart, calls)):
        whole = call.whole
        run = next(run_ids) if whole else 0
        for record in (*profiles.ops(call, 0, model, ids, run=run), *profiles.memory(call, 0, model, run)):
            job.add(record)
        if whole:
            job.add(profiles.inference(call, 0, model, run))
            job.add(Run(run, "inference", whole.start, whole.wall_ns, thread=whole.thread))
    job.losses["events past ONNX Runtime's cap for one profile"] += calls.dropped
    job.cut = trace.damage or (None if trace.closed else "it is cut off, since it lacks its closing bracket")
    job.end(last)


def _apart(call: profiles.Call) -> Iterator[profiles.Call]:
    """The file's order ties nodes to an inference. Where it has been changed, their times do not bear that out."""
    inside: list[profiles.Span] = []
    outside: list[profiles.Span] = []
    for node in call.nodes:
        fits = call.whole and call.whole.start <= node.start and node.end <= call.whole.end + _ROUNDING_NS
        (inside if fits else outside).append(node)
    yield profiles.Call(None, outside, shared=True)
    yield profiles.Call(call.whole, inside, call.shared)
