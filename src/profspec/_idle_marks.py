"""Marks for where the C extension does not exist, so that a marked program still runs there."""

from collections.abc import Callable, Mapping
from typing import Any, Self


class op:
    def __init__(self, name: str, attributes: Mapping[str, Any] | None = None) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __call__(self, function: Callable[..., Any], /) -> Callable[..., Any]:
        return function


class region(op):
    pass


def begin_run(name: str, own: None, nested: bool, /) -> None:
    """No session can be open here."""


class _Item:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def abandon(self) -> None:
        pass


def enqueue(pool: object, function: Callable[..., Any], /) -> _Item:
    return _Item(function)
