"""How much a page may hold, and what it had to leave out."""

from collections.abc import Sequence
from typing import TypeVar

_T = TypeVar("_T")


class Room:
    def __init__(self, share: float = 1) -> None:
        self._share = share
        self.summarised: list[str] = []

    def limit(self, usual: int) -> int:
        return max(1, int(usual * self._share))

    def first(self, items: Sequence[_T], usual: int, what: str) -> Sequence[_T]:
        kept = items[: self.limit(usual)]
        if len(kept) < len(items):
            self.say(f"{what}: the first {len(kept):,} of {len(items):,}.")
        return kept

    def say(self, sentence: str) -> None:
        if sentence not in self.summarised:
            self.summarised.append(sentence)
