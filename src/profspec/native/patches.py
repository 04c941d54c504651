"""Replaces attributes of other modules for a while, importing none that the program has not."""

import _thread
import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_INHERITED = object()
_just_forked = False


@contextlib.contextmanager
def other_threads_gone() -> Iterator[None]:
    """In a forked child, a module that another thread was importing will never be finished."""
    global _just_forked
    _just_forked = True
    try:
        yield
    finally:
        _just_forked = False


class Patches:
    """A set of changes that `undo` takes back."""

    def __init__(self) -> None:
        self._undos: list[Callable[[], object]] = []

    def on_undo(self, undo: Callable[[], object]) -> None:
        self._undos.append(undo)

    def replace(self, owner: object, name: str, replacement: object) -> None:
        """If someone wraps the replacement meanwhile, it stays in place: it must work with no session open."""
        original = vars(owner).get(name, _INHERITED)

        def restore() -> None:
            if vars(owner).get(name) is not replacement:
                return
            if original is _INHERITED:
                delattr(owner, name)
            else:
                setattr(owner, name, original)

        setattr(owner, name, replacement)
        self.on_undo(restore)

    def when_imported(self, name: str, patch: Callable[[Any], None]) -> None:
        """Call `patch` with the module: now if it is loaded, or else right after the program imports it."""
        if module := sys.modules.get(name):
            if getattr(module.__spec__, "_initializing", False):
                if _just_forked:
                    return
                __import__(name)  # Waits for the thread that is importing it.
            patch(module)
        else:
            self.on_undo(_WATCHER.watch(name, patch))

    def undo(self) -> None:
        while self._undos:
            self._undos.pop()()


class _ImportWatcher:
    """On `sys.meta_path` while any module is awaited. The other finders still do the finding."""

    def __init__(self) -> None:
        self.awaited: dict[str, list[Callable[[Any], None]]] = {}
        self._asking: set[tuple[int, str]] = set()

    def watch(self, name: str, patch: Callable[[Any], None]) -> Callable[[], None]:
        self.awaited.setdefault(name, []).append(patch)
        if self not in sys.meta_path:
            # A new list, since an import on another thread may be walking the old one.
            sys.meta_path = [self, *sys.meta_path]

        def forget() -> None:
            with contextlib.suppress(KeyError, ValueError):
                self.awaited[name].remove(patch)
            if not any(self.awaited.values()) and self in sys.meta_path:
                sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

        return forget

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another finder may ask all the others in its turn, this one included.
        if not self.awaited.get(name) or (question := (_thread.get_ident(), name)) in self._asking:
            return None
        try:
            self._asking.add(question)
            spec = next(filter(None, self._ask_others(name, path, target)), None)
        finally:
            self._asking.discard(question)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _PatchingLoader(spec)  # type: ignore[assignment]
        return spec

    def _ask_others(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None
    ) -> Iterator[ModuleSpec | None]:
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :] if self in sys.meta_path else ():
            if hasattr(finder, "find_spec"):
                yield finder.find_spec(name, path, target)


class _PatchingLoader:
    """Stands in for the real loader until the module runs, and leaves no trace on it."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec, self._real = spec, spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        assert self._real is not None
        self._spec.loader = module.__loader__ = self._real
        self._real.exec_module(module)
        for patch in _WATCHER.awaited.pop(self._spec.name, ()):
            patch(module)


_WATCHER = _ImportWatcher()
