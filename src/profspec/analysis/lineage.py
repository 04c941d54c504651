"""What a run inherits from the runs around it, in time that does not grow with the square of their nesting."""

from collections.abc import Callable
from typing import Generic, TypeVar

from profspec.analysis.run_index import RunIndex, RunKey, RunState

_SHORT_WALK = 8
"""A walk of no more steps is not remembered, so a day of shallow runs takes no memory."""

_T = TypeVar("_T")


class Inheritance(Generic[_T]):
    """A value that `step` hands down from the outermost run to each one in it. A visit has that of its run."""

    def __init__(self, outside: _T, step: Callable[[_T, RunKey, RunState], _T]) -> None:
        self._outside, self._step = outside, step
        self._known: dict[RunKey, _T] = {}

    def of(self, index: RunIndex, id: int) -> _T:
        value, walk = self._outside, []
        for key in index.outwards(id):
            if key in self._known:
                value = self._known[key]
                break
            walk.append(key)
        for key in reversed(walk):
            home, run = key
            if run > 0 and (state := home.state(run)):
                value = self._step(value, key, state)
            if len(walk) > _SHORT_WALK:
                self._known[key] = value
        return value


def outermost(test: Callable[[RunState], bool] = bool) -> Inheritance[RunKey | None]:
    """Of a run and those around it, the outermost that passes the test, or None."""
    return Inheritance[RunKey | None](None, lambda found, key, state: found or (key if test(state) else None))
