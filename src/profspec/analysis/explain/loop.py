"""What one event loop's thread was doing."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate

from profspec.analysis.explain.evidence import Evidence
from profspec.analysis.explain.intervals import Interval, Intervals, union, without
from profspec.analysis.explain.items import Item

_TURNS_TO_WAKE = 6
"""From a ready socket or timer to its task's next step, a loop takes two turns, and a few more through wrappers."""
_SHORTEST_TURN = 100_000
"""An eager task starts sooner than this, with no turn of the loop."""


class Loop:
    def __init__(self, evidence: Evidence, items: Sequence[Item], thread: int) -> None:
        self._period, self._earliest = evidence.period, evidence.earliest
        samples = [sample for sample in evidence.samples if sample.thread == thread]
        self.busy = [sample for sample in samples if sample.state not in ("idle", "awaiting")]
        # Not the idle samples: `runs.slower_than` leaves those out between slow runs.
        self._idle = without([(evidence.earliest, evidence.end)], union((s.start, s.end) for s in self.busy))
        self._idle_starts = [start for start, _ in self._idle]
        pieces: dict[int, Intervals] = defaultdict(list)
        self.own_waits: Intervals = []
        """Each time that one of the run's tasks was suspended, until it resumed."""
        own_tasks = set()
        for sample in samples:
            if sample.state == "awaiting":
                pieces[sample.task].append((sample.start, sample.end))
                if sample.run in evidence.own:
                    own_tasks.add(sample.task)
        turns: Intervals = []
        for task, waits in pieces.items():
            turns += (joined := union(waits))  # A flush cuts a wait in two.
            if task in own_tasks:
                self.own_waits += (wait for wait in joined if wait[1] <= evidence.end)
        for item in items:
            if item.kind == "loop" and item.thread == thread and item.enqueued and item.started:
                turns.append((item.enqueued, item.started))
        turns = sorted(
            (turn for turn in turns if turn[1] - turn[0] >= _SHORTEST_TURN), key=lambda turn: turn[1]
        )
        self.steps = [end for _, end in turns]
        """When some task is known to have started or resumed, in order."""
        self._latest_starts = list(accumulate((start for start, _ in turns), max))

    def busy_before(self, time: int) -> Interval:
        """The longest that something which the loop took up at `time` can have been ready."""
        return max(self._earliest, self._last_idle(time), self._turns_ago(time)), time

    def _last_idle(self, time: int) -> int:
        index = bisect_left(self._idle_starts, time) - 1
        if index >= 0 and self._idle[index][1] >= time and time - self._idle[index][0] <= 2 * self._period:
            index -= 1  # It was seen to be idle only afterwards: a sample reaches back to the tick before it.
        return min(time, self._idle[index][1]) if index >= 0 else self._earliest

    def _turns_ago(self, time: int) -> int:
        """A loop that is never idle may still be quick. Other tasks' waits show how often it came round."""
        time -= 1
        for _ in range(_TURNS_TO_WAKE):
            index = bisect_right(self.steps, time) - 1
            if index < 0:
                return self._earliest
            time = self._latest_starts[index]
        return time
