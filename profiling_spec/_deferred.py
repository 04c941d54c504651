"""Frozen value classes that are built on first use."""

from typing import Any

from profiling_spec.values import frozen, plentiful


class DeferredClasses:
    """Those of one module, which makes `get` and `names` its `__getattr__` and `__dir__`."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._drafts: dict[str, type] = {}

    def frozen(self, draft: type) -> type:
        """In the place of `values.frozen`."""
        self._drafts[draft.__name__] = draft
        return draft

    def withdraw_drafts(self) -> None:
        """Call at the module's end, so that its classes are looked up through `get`."""
        for name in self._drafts:
            del self._namespace[name]

    def get(self, name: str) -> Any:
        if name not in self._namespace:
            if not (draft := self._drafts.get(name)):
                raise AttributeError(f"module {self._namespace['__name__']!r} has no attribute {name!r}")
            bases = tuple(base if base is object else self.get(base.__name__) for base in draft.__bases__)
            body = {
                key: value for key, value in vars(draft).items() if key not in ("__dict__", "__weakref__")
            }
            # Of two threads that build it at once, both get the first one's.
            self._namespace.setdefault(name, plentiful(frozen(type(name, bases, body))))
        return self._namespace[name]

    def names(self) -> list[str]:
        return [*self._namespace.keys() | self._drafts.keys()]
