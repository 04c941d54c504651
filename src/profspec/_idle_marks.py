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
