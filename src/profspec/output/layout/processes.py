"""Places the streams of any number of bundles on one clock, as processes with named threads."""

import itertools
import shlex
from typing import NamedTuple

from profspec.analysis.clocks import Clocks
from profspec.analysis.scope import Scope, begin_field
from profspec.bundle.reader import Stream

_FIRST_SPARE_PID = (1 << 22) + 1


class Process(NamedTuple):
    pid: int
    """The real one, unless it is unknown, or another process of the export has it."""
    name: str
    shift: int
    """What to add to its times."""


class Processes(dict[Stream, Process]):
    def __init__(self, scope: Scope) -> None:
        self._clocks = clocks = Clocks(scope)
        self.boot_unix_ns = clocks.earliest_zero
        """The wall clock when the export's clock read 0. The earliest boot keeps every time positive."""
        hosts = {stream: str(begin_field(stream, "host") or "") for stream in scope.streams}
        several_hosts = len(set(hosts.values())) > 1
        known: dict[tuple[str, object, int], Process] = {}
        pids: set[int] = set()
        spare = itertools.count(_FIRST_SPARE_PID)
        for stream in sorted(scope.streams, key=clocks.shift):
            host, shift, pid = hosts[stream], clocks.shift(stream), begin_field(stream, "pid")
            real = pid if type(pid) is int and 0 < pid < _FIRST_SPARE_PID else None
            key = (host, real or stream, shift)
            if key not in known:
                command = begin_field(stream, "command")
                name = shlex.join(map(str, command))[:200] if isinstance(command, list) else ""
                name = (name or "process") + (f" on {host}" if several_hosts and host else "")
                if (rank := begin_field(stream, "torchrun", "rank")) is not None:
                    name = f"rank {rank}: {name}"
                if real in pids:
                    name += f" (pid {real})"
                known[key] = Process(real if real and real not in pids else next(spare), name, shift)
                pids.add(known[key].pid)
            self[stream] = known[key]
        self._hosts = hosts
        self._by_pid = {(hosts[stream], str(begin_field(stream, "pid"))): stream for stream in scope.streams}
        self._threads = {
            (self[batch.stream], thread): name
            for batch in scope.batches("thread")
            for thread, name in batch.rows("thread", "name")
        }

    def home(self, stream: Stream, thread: int) -> Stream:
        """The stream that a thread is in. A process pool's events are the submitter's, and name a worker's pid."""
        worker = self._by_pid.get((self._hosts[stream], str(thread)), stream)
        elsewhere = self[worker].pid != self[stream].pid and self[worker].shift == self[stream].shift
        return worker if elsewhere else stream

    def thread_name(self, process: Process, thread: int) -> str:
        return self._threads.get((process, thread)) or (f"thread {thread}" if thread else "no thread")

    def notes(self) -> list[str]:
        return self._clocks.notes()
