"""Fits a program's names to what a format can hold, and says when that changed any."""

from collections.abc import Callable

_MOST_REMEMBERED = 100_000


def unicode_only(text: str) -> str:
    """Escape lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else text.encode(errors="backslashreplace").decode()


def c_string(text: str) -> str:
    """Also escape NUL, where a reader would take the name to end."""
    return unicode_only(text).replace("\0", r"\x00")


class Names(dict[str, str]):
    def __init__(self, escape: Callable[[str], str]) -> None:
        self._escape = escape
        self._example: str | None = None

    def __missing__(self, name: str) -> str:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        fitted = self[name] = self._escape(name)
        if fitted != name and self._example is None:
            self._example = fitted
        return fitted

    def notes(self) -> list[str]:
        if self._example is None:
            return []
        return [
            f"characters that the format cannot hold were written as escapes, as in: {self._example[:100]}"
        ]
