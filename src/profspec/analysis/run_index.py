"""What is known of each run of a stream, at 8 bytes a run. A run's record comes after the records that name it."""

from array import array
from collections.abc import Iterator
from typing import NamedTuple

from profspec.bundle.reader import Batch

_PAGE = 64


class RunState(NamedTuple):
    name: str
    finished: bool
    discarded: bool


class _DenseMap:
    """Numbers by id, 0 where unset. A day of a service has millions of runs, which a dict would not hold."""

    def __init__(self) -> None:
        self._pages: dict[int, array[int]] = {}

    def __getitem__(self, id: int) -> int:
        page = self._pages.get(id // _PAGE)
        return page[id % _PAGE] if page else 0

    def __setitem__(self, id: int, value: int) -> None:
        if id // _PAGE not in self._pages:
            self._pages[id // _PAGE] = array("q", bytes(8 * _PAGE))
        self._pages[id // _PAGE][id % _PAGE] = value

    def __iter__(self) -> Iterator[int]:
        for number, page in self._pages.items():
            yield from (number * _PAGE + slot for slot, value in enumerate(page) if value)


class RunIndex:
    kinds = ("run", "late_work")

    def __init__(self) -> None:
        self._states: list[RunState | None] = [None]
        self._codes: dict[tuple[str, bool, bool], int] = {}
        self._rows = 0
        self._last = (
            _DenseMap()
        )  # The row of a run's last record in the high half, its state's code in the low.
        self._parents = _DenseMap()
        self._late_cpu = _DenseMap()
        self._late_queue_wait = _DenseMap()

    def add(self, batch: Batch) -> None:
        if batch.kind == "late_work":
            for owner, cpu, queue_wait in batch.rows("owner", "cpu_ns", "queue_wait_ns"):
                self._late_cpu[owner] += cpu
                self._late_queue_wait[owner] += queue_wait
            return
        states = batch.rows("name", "finished", "discarded")
        for id, parent, state in zip(batch["id"], batch["parent"], states, strict=True):
            code = self._codes.get(state)
            if code is None:
                code = self._codes[state] = len(self._states)
                self._states.append(RunState(*state))
            self._last[id] = self._rows << 32 | code
            self._rows += 1
            if parent:
                self._parents[id] = parent

    def state(self, id: int) -> RunState | None:
        """The run as its last record has it; None if it has no record."""
        return self._states[self._last[id] & 0xFFFF_FFFF]

    def is_last(self, id: int, row: int) -> bool:
        """Whether this row of the stream's `run` table is the one that counts for the run."""
        return self._last[id] >> 32 == row

    def late_work(self, id: int) -> tuple[int, int]:
        """The CPU time and queue wait of a run's work after its block had ended."""
        return self._late_cpu[id], self._late_queue_wait[id]

    def names(self) -> set[str]:
        return {state.name for state in self._states if state}

    def ids(self) -> Iterator[int]:
        return iter(self._last)

    def lineage(self, id: int) -> Iterator[RunState]:
        """The run, then those around it."""
        seen = set()
        while id and id not in seen:
            seen.add(id)
            if state := self.state(id):
                yield state
            id = self._parents[id]
