"""The capture filter, which selects ops."""

import functools
import re

from profiling_spec.values import as_dict, frozen


@functools.lru_cache(maxsize=256)
def _compiled(pattern: str) -> re.Pattern[str]:
    first, *rest = ["".join("." if c == "?" else re.escape(c) for c in part) for part in pattern.split("*")]
    if not rest:
        return re.compile(first, re.DOTALL)
    # The leftmost place for a part between two stars is always good enough. An atomic group commits to it,
    # which bounds the work by pattern length times name length.
    middle = "".join(f"(?>.*?{part})" for part in rest[:-1] if part)
    return re.compile(f"{first}{middle}.*{rest[-1]}", re.DOTALL)


def glob_matches(pattern: str, name: str) -> bool:
    """Whether the whole name matches. `*` is any run of characters, `?` is one, and all else is literal."""
    return _compiled(pattern).fullmatch(name) is not None


@frozen
class CaptureFilter:
    """A predicate that is not None is active, and an op must match all the active ones."""

    executable_function_pattern: str | None = None
    command_buffer_id: int | None = None
    command_index: int | None = None
    physical_device_ordinal: int | None = None
    queue_ordinal: int | None = None

    @property
    def active_predicates(self) -> tuple[str, ...]:
        return tuple(name for name, value in as_dict(self).items() if value is not None)

    def matches(
        self,
        name: str,
        command_buffer_id: int = 0,
        command_index: int | None = None,
        physical_device_ordinal: int | None = None,
        queue_ordinal: int | None = None,
    ) -> bool:
        """Whether this op is captured. An op outside any command buffer has `command_buffer_id` 0."""
        pattern = self.executable_function_pattern
        return (
            self.command_buffer_id in (None, command_buffer_id)
            and self.command_index in (None, command_index if command_buffer_id else None)
            and self.physical_device_ordinal in (None, physical_device_ordinal)
            and self.queue_ordinal in (None, queue_ordinal)
            and (pattern is None or glob_matches(pattern, name))
        )
