"""Which child processes are missing from a report, and why. Each parent recorded the children that it saw."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from profspec.analysis.scope import Scope, begin_field
from profspec.bundle.reader import Batch, Stream

_PIDS_NAMED = 5
_NO_WORD = (
    "it lacks profspec or may not write the bundle, or it or the session ended before its capture began"
)
_NO_TIME = "it or the session ended before its capture began, or it may not write the bundle"


class _Group:
    def __init__(self) -> None:
        self.count = 0
        self.pids: list[object] = []

    def add(self, pid: object) -> None:
        self.count += 1
        if pid is not None and len(self.pids) < _PIDS_NAMED:
            self.pids.append(pid)

    def sentence(self, program: str, reason: str) -> str:
        subject = "a child process was" if self.count == 1 else f"{self.count} child processes were"
        more = ", ..." if len(self.pids) < self.count else ""
        pids = f"pid {', '.join(map(str, self.pids))}{more}" if self.pids else ""
        which = ", ".join(filter(None, (program, pids)))
        return f"{subject} not profiled{f' ({which})' if which else ''}: {reason}"


def is_refused(stream: Stream) -> bool:
    return stream.end is not None and stream.end.get("status") == "refused"


def is_terminated(stream: Stream) -> bool:
    """A child that a signal ended, which is how pools and servers stop their workers. It has written everything."""
    return stream.end is not None and stream.end.get("status") == "signalled" and "parent" in stream.begin


class Children:
    def __init__(self, scope: Scope) -> None:
        self._streams = streams = scope.streams
        self._arrived = {
            (str(begin_field(each, "parent", "stream")), str(begin_field(each, "parent", "child")))
            for each in streams
        }
        self._present = {_process(each, begin_field(each, "pid")) for each in streams}
        # A Python script that only starts a tool, whose own profile the launcher then collected.
        self._collected = {
            (_process(each, begin_field(each, "pid")), str(command[0]).rpartition("/")[2])
            for each in streams
            if "python" not in each.begin
            and isinstance(command := each.begin.get("command"), list)
            and command
        }
        # A child's stream may lie in a piece that was not named.
        self._whole = not any(each.resumed or each.is_continued for each in streams)
        self._missing: dict[tuple[str, str], _Group] = defaultdict(_Group)
        for stream in filter(is_refused, streams):
            cause = " ".join(str((stream.end or {}).get("cause")).split())
            self._missing["", cause].add(begin_field(stream, "pid"))

    def add(self, batch: Batch) -> None:
        parent = f"{batch.stream.id:x}"
        for id, how, pid, program, obstacle in batch.rows("id", "how", "pid", "program", "obstacle"):
            if how == "older" and _process(batch.stream, pid) in self._present:
                continue
            if (_process(batch.stream, begin_field(batch.stream, "pid")), program) in self._collected:
                continue
            if obstacle:
                self._missing[program, obstacle].add(pid)
            elif self._whole and (parent, str(id)) not in self._arrived:
                self._missing[program, _NO_WORD if how == "command" else _NO_TIME].add(pid)

    def problems(self) -> list[str]:
        return [group.sentence(*key) for key, group in self._missing.items() if key[1] != _NO_TIME]

    def notes(self) -> Iterator[str]:
        # A pool that is closed soon after it opened has workers that never got as far as any work.
        yield from (group.sentence(*key) for key, group in self._missing.items() if key[1] == _NO_TIME)
        signals = Counter(str((each.end or {}).get("cause")) for each in filter(is_terminated, self._streams))
        for name, count in signals.items():
            subject = "a child process" if count == 1 else f"{count} child processes"
            yield f"{name} ended {subject}; what had finished by then is here"


def _process(stream: Stream, pid: object) -> tuple[str, str]:
    return str(begin_field(stream, "host")), str(pid)
