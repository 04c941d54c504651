"""Puts Python before and after a built-in function. See native/children/intercept.c."""

from collections.abc import Callable
from typing import Any

from profspec.native import _native
from profspec.native.patches import Patches

After = Callable[..., Any] | None


def intercept(
    patches: Patches, builtin: object, before: Callable[[list[Any], dict[str, Any]], After]
) -> None:
    if _native.intercept(builtin, before):
        patches.on_undo(lambda: _native.intercept(builtin, None))


def afterwards(action: Callable[[], object]) -> Callable[..., Any]:
    """An `after` that leaves the result alone."""

    def after(result: Any = None) -> Any:
        action()
        return result

    return after
