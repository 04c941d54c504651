"""Lets `run`, `op` and `region` decorate functions of every kind."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any


def decorate(
    function: Callable[..., Any], make_mark: Callable[[], AbstractContextManager[Any]]
) -> Callable[..., Any]:
    """Each call gets a mark of its own, which for a coroutine or generator stays open until it finishes."""
    import inspect

    if not callable(function):
        raise TypeError(f"only a function can be decorated, not {type(function).__name__}")

    def plain(*args: Any, **kwargs: Any) -> Any:
        with make_mark():
            return function(*args, **kwargs)

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        with make_mark():
            return await function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Any:
        with make_mark():
            return (yield from function(*args, **kwargs))

    if inspect.isasyncgenfunction(function):
        raise TypeError("an async generator cannot be decorated; use a `with` block inside it")
    if inspect.iscoroutinefunction(function):
        return functools.wraps(function)(coroutine)
    return functools.wraps(function)(generator if inspect.isgeneratorfunction(function) else plain)
