"""How far the rest of the report can be trusted."""

import signal
from collections import Counter
from collections.abc import Iterator
from typing import Any

from profiling_spec.records import RECORD_TYPES, Progress
from profiling_spec.values import as_dict
from profspec.analysis.children import Children, is_refused, is_terminated
from profspec.analysis.scope import Scope, begin_field, nearest_names
from profspec.bundle.reader import Batch, Stream

_FILTERED_FAMILIES = (
    "host_execution_events",
    "device_queue_events",
    "dispatch_events",
    "counter_samples",
    "executable_traces",
    "command_region_events",
)
_MOST_OF_A_KIND = 20


def keep_latest(latest: dict[Stream, Progress], batch: Batch) -> None:
    *_, last = batch.records()
    earlier = batch.stream.resumed
    totals = {key: total - earlier.get(key, 0) for key, total in as_dict(last).items()}
    latest[batch.stream] = Progress(**totals | {"time": last.time})


class Health:
    kinds = ("loss", "problem", "unmatched", "progress", "run", "child_process")

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._dropped: Counter[tuple[str, str]] = Counter()
        self._left_out: Counter[tuple[str, str]] = Counter()
        self._messages: Counter[str] = Counter()
        self._unmatched: set[str] = set()
        self._children = Children(scope)
        self._progress: dict[Stream, Progress] = {}
        self._runs = self._undetailed = self._unfinished_work = 0

    def add(self, batch: Batch) -> None:
        if batch.kind == "loss":
            for family, cause, count, chosen in batch.rows("family", "cause", "count", "chosen"):
                (self._left_out if chosen else self._dropped)[family, cause] += count
        elif batch.kind == "problem":
            self._messages.update(batch["message"])
        elif batch.kind == "unmatched":
            self._unmatched.update(batch["name"])
        elif batch.kind == "child_process":
            self._children.add(batch)
        elif batch.kind == "progress":
            keep_latest(self._progress, batch)
        else:
            self._runs += len(batch)
            self._undetailed += batch["detailed"].count(False)
            if own := begin_field(batch.stream, "run"):
                self._unfinished_work += sum(n for name, n in batch.rows("name", "pending") if name == own)

    def result(self) -> dict[str, Any]:
        streams = self._scope.streams
        damage = list(self._damage())
        dropped = _ledger(self._dropped)
        repeated = [text if n == 1 else f"{text} ({n} times)" for text, n in self._messages.items()]
        progress = self._progress.values()
        return {
            "health": {
                "complete": not damage and not dropped and all(map(_ended_whole, streams)),
                "problems": [
                    *_first_few(list(dict.fromkeys(filter(None, map(_abnormal_ending, streams))))),
                    *_first_few(damage),
                    *_first_few(repeated),
                    *_first_few(list(self._seen_by_launcher())),
                    *_first_few(self._children.problems()),
                    *self._idle_filter(),
                ],
                "notes": [*self._notes(), *_first_few(list(self._children.notes()))],
                "dropped": dropped,
                "left_out": _ledger(self._left_out),
                "samples_taken": sum(last.samples_taken for last in progress),
                "samples_missed": sum(last.samples_missed for last in progress),
                "samples_torn": sum(last.samples_torn for last in progress),
            }
        }

    def _damage(self) -> Iterator[str]:
        for reader in self._scope.readers:
            where = f"{reader.label}: " if len(self._scope.readers) > 1 else ""
            yield from (where + damage.message for damage in reader.damage)
            if not reader.streams:
                endings = "".join(f"; the program {_how_it_exited(ending)}" for ending in reader.exits)
                yield f"{where}the bundle holds no session: none began, or it was cut off{endings}"

    def _seen_by_launcher(self) -> Iterator[str]:
        for ending in (ending for reader in self._scope.readers for ending in reader.exits):
            if isinstance(problems := ending.get("problems"), list):
                yield from map(str, problems)

    def _idle_filter(self) -> Iterator[str]:
        streams = self._scope.streams
        tables = [RECORD_TYPES[kind] for stream in streams for kind in stream.kinds if kind in RECORD_TYPES]
        if any(table.family_name in _FILTERED_FAMILIES for table in tables):
            return
        filters = (begin_field(stream, "profile", "capture_filter") or {} for stream in streams)
        active = {key: value for found in filters for key, value in found.items() if value is not None}
        # Without rejected names, only a whole bundle shows that no op came: they may have been lost.
        nothing_came = not self._dropped and not self._left_out and all(map(_ended_whole, streams))
        if not self._unmatched and not (
            active and nothing_came and self._scope.captured(*_FILTERED_FAMILIES)
        ):
            return
        predicates = ", ".join(f"{key}: {value!r}" for key, value in active.items())
        nearest = nearest_names(str(active.get("executable_function_pattern", "")), self._unmatched)
        seen = f"the nearest names seen are {', '.join(map(repr, nearest))}" if nearest else "no op was seen"
        yield f"the capture filter{f' ({predicates})' if predicates else ''} matched nothing; {seen}"

    def _notes(self) -> Iterator[str]:
        readers = self._scope.readers
        for reader in readers:
            told = [stream.exit for stream in reader.streams if _abnormal_ending(stream)]
            for ending in reader.exits:
                if (
                    reader.streams
                    and ending not in told
                    and (ending.get("exit_code") or ending.get("signal"))
                ):
                    yield f"the program {_how_it_exited(ending)}"
        streams = self._scope.streams
        yield from _first_few([note for each in streams for note in (each.end or {}).get("notes") or ()])
        if self._undetailed or _ledger(self._left_out):
            which = f"{self._undetailed} of {self._runs} runs" if self._undetailed else "some work"
            yield (
                f"`runs` in the profile left out the detail of {which}. The figures of runs count them all; "
                "functions, ops and queues cover only what was kept, so their shares are not the whole program's"
            )
        if any(stream.resumed or stream.is_continued for stream in self._scope.streams):
            yield (
                "this is part of a rotated capture. Work that spans two pieces counts where it ended; "
                "name several pieces to read them as one"
            )
        if self._unfinished_work:
            yield f"{self._unfinished_work} of the run's work items were still queued or running when it ended"
        if len(self._scope.streams) < sum(len(reader.streams) for reader in readers):
            yield "a session that is in more than one of these bundles is counted once"


def _ledger(entries: Counter[tuple[str, str]]) -> list[dict[str, Any]]:
    return [
        {"family": family, "cause": cause, "count": n} for (family, cause), n in entries.most_common() if n
    ]


def _first_few(messages: list[str]) -> list[str]:
    rest = len(messages) - _MOST_OF_A_KIND
    return messages if rest <= 1 else [*messages[:_MOST_OF_A_KIND], f"and {rest} more problems of that kind"]


def is_cut(scope: Scope) -> bool:
    """Whether records of any kind may be missing, beyond those that the ledger counts."""
    damaged = any(reader.damage or not reader.streams for reader in scope.readers)
    return damaged or not all(map(_ended_whole, scope.streams))


def _ended_whole(stream: Stream) -> bool:
    """A session that a signal ended has still written everything, and a child that refused had nothing to write."""
    whole = ("ok", "signalled", "continued", "refused")
    return stream.end is not None and stream.end.get("status", "ok") in whole


def _abnormal_ending(stream: Stream) -> str | None:
    pid = begin_field(stream, "pid")
    process = "a process" if pid is None else f"process {pid}"
    if stream.end is None:
        if stream.exit:
            how = _how_it_exited(stream.exit)
            return f"{process} {how} before its session ended; what came after its last flush is missing"
        return (
            f"the session of {process} has no end: it is still running, was killed, or the file was cut; "
            "what came after its last flush is missing"
        )
    status, cause = stream.end.get("status", "ok"), stream.end.get("cause")
    if status in ("ok", "continued") or is_refused(stream) or is_terminated(stream):
        return None
    if status == "cut_off":  # Of an imported file.
        return str(cause)
    verb = "was ended by a signal" if status == "signalled" else "failed"
    return f"the session of {process} {verb}" + (f": {cause}" if cause else "")


def _how_it_exited(ending: dict[str, Any]) -> str:
    number = ending.get("signal")
    if not number:
        return f"exited with status {ending.get('exit_code')}"
    try:
        return f"was killed by {signal.Signals(number).name}"
    except ValueError:
        return f"was killed by signal {number}"
