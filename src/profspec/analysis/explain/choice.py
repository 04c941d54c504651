"""Which run to explain, and which to set beside it."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from profiling_spec.records import Run
from profspec.analysis.distribution import Distribution
from profspec.analysis.scope import Scope, UnknownRunError, nearest_names
from profspec.bundle.reader import Stream

_NEAR_ENOUGH = 0.5
"""A run with detail is preferred as the typical one if it is within this share of the median."""


class Found(NamedTuple):
    stream: Stream
    run: Run


class Peers(NamedTuple):
    """The finished runs of one name."""

    runs: int
    median: int
    typical: Sequence[Found]
    """The best first. There are two, since one may be the run that is being explained."""


def slowest(scope: Scope, name: str | None) -> tuple[Found, Found]:
    """The slowest run that kept its detail, if any did, and the slowest of all."""
    best: dict[bool, Found] = {}
    for batch in scope.batches("run"):
        bar = min(
            best[detailed].run.wall_ns if detailed in best else -1 for detailed in set(batch["detailed"])
        )
        rows = batch.rows("name", "wall_ns", "discarded")
        mask = [wall > bar and not discarded and name in (None, its) for its, wall, discarded in rows]
        for run in batch.where(mask).records() if any(mask) else ():
            if run.detailed not in best or run.wall_ns > best[run.detailed].run.wall_ns:
                best[run.detailed] = Found(batch.stream, run)
    if not best:
        raise UnknownRunError(_why_none(scope, name))
    return best.get(True) or best[False], max(best.values(), key=lambda found: found.run.wall_ns)


def slowest_few(scope: Scope, names: Collection[str], count: int) -> list[tuple[int, int]]:
    runs = ((wall, (stream, id)) for stream, id, _, wall, _ in _finished(scope, names))
    return [key for _, key in heapq.nlargest(count, runs)]


def _why_none(scope: Scope, name: str | None) -> str:
    names = {known for index in scope.runs.values() for known in index.names()}
    if not names:
        return "there is no run to explain; mark each unit of work with profspec.run(), or add ProfspecMiddleware"
    if name is None or name in names:
        return (
            f"there is no run to explain: every run{'' if name is None else f' named {name!r}'} was discarded"
        )
    return f"no run is named {name!r}; the nearest are {', '.join(map(repr, nearest_names(name, names)))}"


def by_id(scope: Scope, keys: Sequence[tuple[int, int]]) -> list[Found]:
    wanted, found = set(keys), {}
    for batch in scope.batches("run"):
        mask = [(batch.stream.id, id) in wanted for id in batch["id"]]
        for run in batch.where(mask).records() if any(mask) else ():
            found[batch.stream.id, run.id] = Found(batch.stream, run)
    for stream, id in wanted - found.keys():
        raise UnknownRunError(f"there is no run {id} in the stream {stream:#x}")
    return [found[key] for key in keys]


def peers(scope: Scope, names: Collection[str]) -> dict[str, Peers]:
    walls: dict[str, Distribution] = defaultdict(Distribution)
    for _, _, name, wall, _ in _finished(scope, names):
        walls[name].add(wall)
    medians = {name: round(found.percentiles(50)[0]) for name, found in walls.items()}
    nearest: dict[str, list[tuple[tuple[bool, int], tuple[int, int]]]] = defaultdict(list)
    for stream, id, name, wall, detailed in _finished(scope, names):
        distance = abs(wall - medians[name])
        rank = not (detailed and distance <= medians[name] * _NEAR_ENOUGH), distance
        if len(nearest[name]) < 2 or rank < nearest[name][1][0]:
            nearest[name] = sorted([*nearest[name], (rank, (stream, id))])[:2]
    typical: dict[str, list[Found]] = defaultdict(list)
    for found in by_id(scope, [key for ranked in nearest.values() for _, key in ranked]):
        typical[found.run.name].append(found)
    return {name: Peers(walls[name].count, medians[name], typical[name]) for name in walls}


def _finished(scope: Scope, names: Collection[str]) -> Iterator[tuple[int, int, str, int, bool]]:
    for batch in scope.batches("run"):
        rows = batch.rows("id", "name", "wall_ns", "detailed", "finished", "discarded")
        for id, name, wall, detailed, finished, discarded in rows:
            if name in names and finished and not discarded:
                yield batch.stream.id, id, name, wall, detailed
