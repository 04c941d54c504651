"""profspec's place in `sys.monitoring`, which all tracing sessions share. For Python 3.12 and later."""

import sys
from typing import Any

_NAME = "profspec"
# 0, 1, 2 and 5 are where debuggers, coverage, profilers and optimisers expect to find room.
_IDS = (4, 3)
_OF_ALL_CODE = ("PY_START", "PY_RESUME", "PY_THROW", "PY_UNWIND")


class Tool:
    """Changed only while a session begins or ends, which is under one lock."""

    def __init__(self) -> None:
        self._monitoring: Any = getattr(sys, "monitoring", None)
        self._id = -1
        self._users = 0
        self._callbacks: dict[int, object] = {}

    def obstacle(self) -> str | None:
        """Why it cannot be had now, if so."""
        holders = [self._monitoring.get_tool(each) for each in _IDS]
        if self._users or None in holders:
            return None
        return f"{' and '.join(holders)} hold the ids of sys.monitoring that are open to any tool"

    def acquire(self) -> None:
        if not self._users:
            self._claim()
        self._users += 1

    def release(self) -> None:
        from profspec.native import _native

        self._users -= 1
        if self._users:
            return
        _native.monitor_with(-1, None, None)
        if self._monitoring.get_tool(self._id) == _NAME:
            self._monitoring.set_events(self._id, 0)
            for event in self._callbacks:
                self._monitoring.register_callback(self._id, event, None)
            self._monitoring.free_tool_id(self._id)

    def look_again(self) -> None:
        """Functions that earlier patterns rejected have turned their events off, and that outlasts a session."""
        self._monitoring.restart_events()

    def displacement(self) -> str | None:
        """What has been done to it since it was acquired, if anything."""
        holder = self._monitoring.get_tool(self._id)
        if holder != _NAME:
            return f"{holder or 'another tool'} took id {self._id} of sys.monitoring, which tracing relies on"
        if self._monitoring.get_events(self._id) != self._events():
            return (
                f"another tool changed the events of id {self._id} of sys.monitoring, which tracing relies on"
            )
        return None

    def _events(self) -> int:
        return sum(getattr(self._monitoring.events, name) for name in _OF_ALL_CODE)

    def _claim(self) -> None:
        from profspec.native import _native

        monitoring = self._monitoring
        if obstacle := self.obstacle():
            raise RuntimeError(obstacle)
        self._id = next(each for each in _IDS if monitoring.get_tool(each) is None)
        monitoring.use_tool_id(self._id, _NAME)
        try:
            callbacks = _native.monitor_with(self._id, monitoring.set_local_events, monitoring.DISABLE)
            self._callbacks = {getattr(monitoring.events, name): each for name, each in callbacks.items()}
            for event, callback in self._callbacks.items():
                monitoring.register_callback(self._id, event, callback)
            monitoring.set_events(self._id, self._events())
        except BaseException:
            self._users = 1
            self.release()
            raise


tool = Tool()
