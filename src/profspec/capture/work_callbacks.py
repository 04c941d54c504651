"""The program's own callbacks on the life of each pool's work item."""

from collections.abc import Callable
from typing import Any

import attrs

_callable = attrs.validators.optional(attrs.validators.is_callable())


@attrs.frozen(kw_only=True)
class WorkCallbacks:
    """Any of the four may be left out. What one raises is counted in the bundle's health, and harms no work.

    `on_enqueue(user_context)` runs on the submitting thread, and returns the item's data. That reaches
    `on_start_work` and `on_stop_work` on the worker, or else `on_abandon`, exactly once, even after the session ends.
    """

    on_enqueue: Callable[[Any], Any] | None = attrs.field(default=None, validator=_callable)
    on_start_work: Callable[[Any, Any], object] | None = attrs.field(default=None, validator=_callable)
    on_stop_work: Callable[[Any, Any], object] | None = attrs.field(default=None, validator=_callable)
    on_abandon: Callable[[Any, Any], object] | None = attrs.field(default=None, validator=_callable)
    user_context: Any = None
