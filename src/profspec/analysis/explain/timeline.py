"""Gives each instant of a run to one state."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence

import attrs

from profspec.analysis.explain.evidence import Evidence, Sample
from profspec.analysis.explain.intervals import Intervals, intersection, length, union, without
from profspec.analysis.explain.items import Item

STATES = ("running", "gil", "device", "queued", "blocked", "awaiting")
"""In order of precedence."""
STATE_OF_SAMPLE = {
    "running": "running",
    "native": "running",
    "gil": "gil",
    "blocked": "blocked",
    "awaiting": "awaiting",
    "idle": "awaiting",
}


@attrs.frozen
class Timeline:
    states: dict[str, Intervals]
    """Together they cover the run's window, with no instant twice."""
    samples: list[Sample]
    """The run's own, fitted to the times that are known exactly."""
    inferred: int
    """How much time no record covers, so that the run's CPU time had to decide."""


def build_timeline(evidence: Evidence, items: Sequence[Item]) -> Timeline:
    run, window = evidence.run, union([(evidence.start, evidence.end)])
    items = [item for item in items if item.run in evidence.own and run.detailed]
    samples, unsampled = _fitted_samples(evidence, items)
    claims: dict[str, Intervals] = defaultdict(list)
    for sample in samples:
        claims[STATE_OF_SAMPLE[sample.state]].append((sample.start, sample.end))
    claims["device"] = [(s.start, s.end) for s in evidence.device if s.run in evidence.own and run.detailed]
    claims["queued"] = [wait for item in items if (wait := item.wait(evidence.end))]
    states, uncovered = _by_precedence(claims, window)

    # The run's record has its CPU time and its queue wait as totals. They settle what no other record shows.
    settled = union(span for state in ("running", "gil", "device", "queued") for span in states[state])
    doubtful = without(intersection(union(unsampled + uncovered), window), settled)
    if run.cpu_ns is None:
        worked = [(start, end) for start, end in doubtful if end - start <= 2 * evidence.period]
        if "imported" in evidence.stream.begin:
            nodes = [(op.start, op.end) for op in evidence.ops if op.is_node and op.run in evidence.own]
            worked = union(worked + intersection(doubtful, union(nodes)))
    else:
        worked = _portion(doubtful, run.cpu_ns - length(states["running"]))
    claims["running"] += worked
    if not run.detailed or not evidence.captured("queue_events"):
        waiting = union(states["blocked"] + states["awaiting"] + uncovered)
        claims["queued"] += _portion(without(waiting, worked), run.queue_wait_ns)
    claims["awaiting" if run.task else "blocked"] += uncovered
    return Timeline(_by_precedence(claims, window)[0], samples, length(union(worked + uncovered)))


def _by_precedence(claims: dict[str, Intervals], window: Intervals) -> tuple[dict[str, Intervals], Intervals]:
    """Each state's instants, and those that are left."""
    states = {}
    for state in STATES:
        states[state] = intersection(union(claims[state]), window)
        window = without(window, states[state])
    return states, window


def _portion(intervals: Intervals, amount: int) -> Intervals:
    """The same share of each interval, `amount` in all if they hold that much."""
    parts, left = [], length(intervals)
    for start, end in intervals:
        part = max(0, min(end - start, amount * (end - start) // left))
        parts.append((start, start + part))
        amount, left = amount - part, left - (end - start)
    return union(parts)


def _fitted_samples(evidence: Evidence, items: Sequence[Item]) -> tuple[list[Sample], Intervals]:
    """The run's samples, and the stretches in which a thread worked for it and no sample fell."""
    run, period = evidence.run, evidence.period
    fitted: list[Sample] = []
    # A lane is a task, or by its negated id, a thread.
    on_thread: dict[int, list[Sample]] = defaultdict(list)
    waits: dict[int, Intervals] = defaultdict(list)
    for sample in evidence.samples + evidence.worker_samples:
        if not run.detailed or sample.run not in evidence.own or sample.state not in STATE_OF_SAMPLE:
            continue
        if sample.state == "awaiting":
            fitted.append(sample)
            # A wait shorter than the period is kept by chance, with the period as its weight. Others are exact.
            if sample.end - sample.start > period:
                waits[sample.task].append((sample.start, sample.end))
        else:
            on_thread[sample.task or -sample.thread].append(sample)
    lives: dict[int, Intervals] = defaultdict(list)
    lives[run.task or -run.thread].append((evidence.start, evidence.end))
    for item in items:
        if item.started is not None and item.kind != "device":
            life = item.started, evidence.end if item.stopped is None else item.stopped
            lives[item.id if item.kind == "loop" else -item.thread].append(life)
    unsampled: Intervals = []
    for lane in {*lives, *on_thread}:
        stretches = without(union(lives[lane], bridge=period), union(waits[lane]))
        fitted += _fit(on_thread[lane], stretches, period, unsampled)
    return fitted, unsampled


def _fit(samples: list[Sample], stretches: Intervals, period: int, unsampled: Intervals) -> Iterator[Sample]:
    """A sample reaches back to the tick before it, so a stretch's first is too long and its last too short."""
    ends = [end for _, end in stretches]
    inside: dict[int, list[Sample]] = defaultdict(list)
    for sample in samples:
        index = bisect_left(ends, sample.end)
        if index < len(stretches) and stretches[index][0] < sample.end:
            inside[index].append(sample._replace(start=max(sample.start, stretches[index][0])))
        else:
            yield sample
    for index, (start, end) in enumerate(stretches):
        found = inside.get(index)
        if not found:
            unsampled.append((start, end))
            continue
        yield from found[:-1]
        yield found[-1]._replace(end=end) if end - found[-1].end <= 2 * period else found[-1]
