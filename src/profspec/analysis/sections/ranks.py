"""The ranks of a torchrun job, and which of them held up each step.

A synchronous step takes about as long on every rank, since the quick ones wait for the slow one in a collective.
So the straggler is the rank that waited least. That compares lengths of time only, and needs no common clock.
"""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from profspec.analysis.distribution import milliseconds
from profspec.analysis.run_index import RunIndex
from profspec.analysis.scope import Scope, begin_field
from profspec.bundle.reader import Batch, Stream

# DistributedDataParallel waits for its gradients in C++, at the end of the backward pass.
_WAITS_IN = (
    "torch.distributed.",
    "torch.nn.parallel.distributed.",
    "torch.autograd.graph._engine_run_backward",
)
_NO_COLLECTIVES = (".init_process_group", ".destroy_process_group")
_GPU_DRIVERS = ("libcuda.so", "libamdhip64.so")
_GPU_STARTS = ("torch.cuda._lazy_init", "torch.cuda.set_device")
"""A rank that a signal ended has not listed its libraries, but was sampled in one of these."""
_LEAST_COVERED = 0.8
_LEAST_SHARE, _LEAST_SAMPLES = 0.05, 3
"""A lead below this share of the step, or this many sampling periods, names no straggler."""


class Seat(NamedTuple):
    attempt: int
    rank: int
    world_size: int


class _Step(NamedTuple):
    start: int
    id: int
    wall: int
    thread: int
    counts: bool


def _seat_of(stream: Stream) -> Seat | None:
    fields = [begin_field(stream, "torchrun", key) for key in Seat._fields]
    return Seat(*fields) if all(type(field) is int for field in fields) else None


class _Rank:
    def __init__(self, stream: Stream, seat: Seat) -> None:
        self.stream, self.seat = stream, seat
        rate = begin_field(stream, "profile", "sampling", "rate_hz")
        self.period = 1e9 / rate if isinstance(rate, int | float) and rate > 0 else 1e6
        self.steps: dict[str, list[_Step]] = defaultdict(list)
        self.sampled: Counter[tuple[int, int]] = Counter()
        self.waited: Counter[tuple[int, int]] = Counter()
        """Like `sampled`, by run and thread."""
        self.total_wait = 0
        self.late: dict[int, int] = {}
        """By the id of each step that it held up."""
        self.has_gpu = False
        self._verdicts: dict[int, bool] = {}

    def add(self, batch: Batch) -> None:
        if batch.kind == "module":
            self.has_gpu |= any(os.path.basename(file).startswith(_GPU_DRIVERS) for file in batch["file"])
        elif batch.kind == "function":
            self.has_gpu |= any(name in _GPU_STARTS for name in batch["name"])
        elif batch.kind == "run":
            for run in batch.records():
                counts = run.finished and not run.discarded
                self.steps[run.name].append(_Step(run.start, run.id, run.wall_ns, run.thread, counts))
        else:
            for run, thread, wall, state, stack in batch.rows("run", "thread", "wall_ns", "state", "stack"):
                self.sampled[run, thread] += wall
                if state == "blocked" and self._is_collective(stack):
                    self.waited[run, thread] += wall
                    self.total_wait += wall

    def _is_collective(self, stack: int) -> bool:
        if stack not in self._verdicts:
            names = [function.name for function, _ in self.stream.stack(stack)] or [""]
            joining = any(name.endswith(_NO_COLLECTIVES) for name in names)
            self._verdicts[stack] = names[-1].startswith(_WAITS_IN) and not joining
        return self._verdicts[stack]

    def settle(self, scope: Scope) -> None:
        index = scope.runs[self.stream]
        for times in (self.sampled, self.waited):
            for (run, thread), wall in list(times.items()):
                for outer in _around(index, run):
                    times[outer, thread] += wall
        for steps in self.steps.values():
            steps.sort()

    def wait_in(self, step: _Step) -> int | None:
        """None if samples cover too little of it: a wait that was not seen would make this rank the straggler."""
        key = step.id, step.thread
        if self.sampled[key] + 2 * self.period < step.wall * _LEAST_COVERED:
            return None
        return min(step.wall, self.waited[key])


class Ranks:
    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        seats = {stream: seat for stream in scope.streams if (seat := _seat_of(stream))}
        by_id = {f"{stream.id:x}": seat for stream, seat in seats.items()}
        # A rank's own children, such as its data loaders, inherit its seat.
        self._ranks = {
            stream: _Rank(stream, seat)
            for stream, seat in sorted(seats.items(), key=lambda item: item[1])
            if by_id.get(str(begin_field(stream, "parent", "stream"))) != seat
        }
        self.kinds = ("run", "sample", "module", "function") if self._ranks else ()

    def add(self, batch: Batch) -> None:
        if rank := self._ranks.get(batch.stream):
            rank.add(batch)

    def result(self) -> dict[str, Any]:
        if not self._ranks:
            return {}
        obstacle = self._obstacle()
        section: dict[str, Any] = {"notes": [obstacle] if obstacle else []}
        if not obstacle:
            attempts: dict[int, list[_Rank]] = defaultdict(list)
            for rank in self._ranks.values():
                rank.settle(self._scope)
                attempts[rank.seat.attempt].append(rank)
            section["steps"] = [step for ranks in attempts.values() for step in _steps(ranks)]
            notes = (note for ranks in attempts.values() for note in _notes(ranks))
            section["notes"] += dict.fromkeys([*notes, *_notes_on(section["steps"])])
        rows = [
            _row(rank) | ({} if obstacle else _totals(rank, self._scope)) for rank in self._ranks.values()
        ]
        return {"job": {"ranks": rows, **section}}

    def _obstacle(self) -> str | None:
        ranks = self._ranks.values()
        if len({rank.seat[:2] for rank in ranks}) < len(ranks):
            return "a rank is here twice, so these are several jobs or sessions; report one to see its stragglers"
        if not self._scope.captured("stack_samples"):
            return "stragglers are found from `stack_samples`, which the profile does not select"
        if any(rank.has_gpu for rank in ranks):
            return "no straggler is named: the ranks loaded a GPU driver, and a wait on a GPU looks like work there"
        if any(rank.stream.resumed for rank in ranks):
            return (
                "steps are matched by their order, so stragglers need a rotated capture from its first piece"
            )
        return None


def _around(index: RunIndex, run: int) -> list[int]:
    return [outer for home, outer in index.enclosing(run) if home is index and outer != run]


def _steps(ranks: list[_Rank]) -> Iterator[dict[str, Any]]:
    """The n-th run of a name on each rank is one step."""
    for name in ranks[0].steps if len(ranks) > 1 else ():
        if not _in_step(ranks, name):
            continue
        for number, steps in enumerate(zip(*(rank.steps.get(name, ()) for rank in ranks), strict=False)):
            if all(step.counts for step in steps):
                yield {"name": name, "step": number, "attempt": ranks[0].seat.attempt, **_judge(ranks, steps)}


def _in_step(ranks: list[_Rank], name: str) -> bool:
    """A job may be stopped between two ranks' steps, and a rank that was killed lacks its last ones."""
    counts = [len(rank.steps.get(name, ())) for rank in ranks]
    whole = (count for rank, count in zip(ranks, counts, strict=True) if rank.stream.end is not None)
    return all(max(counts) - count <= 1 for count in whole)


def _judge(ranks: list[_Rank], steps: tuple[_Step, ...]) -> dict[str, Any]:
    wall = max(step.wall for step in steps)
    row: dict[str, Any] = {"wall_ms": milliseconds(wall)}
    waits = [
        wait for rank, step in zip(ranks, steps, strict=True) if (wait := rank.wait_in(step)) is not None
    ]
    if len(waits) < len(ranks):
        return row
    row["wait_ms"] = {
        str(rank.seat.rank): milliseconds(wait) for rank, wait in zip(ranks, waits, strict=True)
    }
    least, *others = sorted(waits)
    from statistics import median  # It is slow to load, and few reports have ranks.

    last, lead = ranks[waits.index(least)], round(median(others)) - least
    if lead >= max(wall * _LEAST_SHARE, _LEAST_SAMPLES * last.period):
        last.late[steps[waits.index(least)].id] = lead
        row |= {"straggler": last.seat.rank, "late_ms": milliseconds(lead)}
    return row


def _notes(ranks: list[_Rank]) -> Iterator[str]:
    world_size = max(rank.seat.world_size for rank in ranks)
    if len(ranks) < world_size:
        yield (
            f"only {len(ranks)} of {world_size} ranks are here, and the straggler may be among the others; "
            "name the bundle of each host"
        )
    if not any(rank.steps for rank in ranks):
        yield 'mark each step with `with profspec.run("step"):` to see which rank held it up'
    for name in ranks[0].steps:
        if all(name in rank.steps for rank in ranks) and not _in_step(ranks, name):
            yield f"the ranks have different numbers of runs named {name!r}, so those are not matched as steps"


def _notes_on(steps: list[dict[str, Any]]) -> Iterator[str]:
    if unseen := sum("wait_ms" not in step for step in steps):
        yield f"{unseen} of {len(steps)} steps have too few samples on some rank to tell who held them up"


def _row(rank: _Rank) -> dict[str, Any]:
    row = {"rank": rank.seat.rank, "attempt": rank.seat.attempt}
    found = {key: begin_field(rank.stream, key) for key in ("host", "pid")}
    return row | {key: value for key, value in found.items() if value is not None}


def _totals(rank: _Rank, scope: Scope) -> dict[str, Any]:
    """A delay shows in a step and in the epoch around it, and counts once."""
    around = {outer for id in rank.late for outer in _around(scope.runs[rank.stream], id)}
    late = [lead for id, lead in rank.late.items() if id not in around]
    return {
        "wait_ms": milliseconds(rank.total_wait),
        "straggled": len(late),
        "late_ms": milliseconds(sum(late)),
    }
