"""Finds the commonest words in the source of Python's standard library, and their look-alikes.

profspec run examples/word_counts.py
"""

import re
import sysconfig
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import profspec

WORD = re.compile(r"[a-z]{4,}")


def read_sources() -> list[str]:
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    return [path.read_text(encoding="utf-8", errors="replace") for path in paths]


def count_words(texts: Iterable[str]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for text in texts:
        for line in text.lower().splitlines():
            for word in WORD.findall(line):
                counts[word] += 1
    return counts


def edit_distance(first: str, second: str) -> int:
    above = list(range(len(second) + 1))
    for row, letter in enumerate(first, 1):
        current = [row]
        for column, other in enumerate(second, 1):
            current.append(min(above[column] + 1, current[-1] + 1, above[column - 1] + (letter != other)))
        above = current
    return above[-1]


def look_alike(word: str, vocabulary: Iterable[str]) -> str:
    return min((other for other in vocabulary if other != word), key=lambda other: edit_distance(word, other))


def main() -> None:
    with profspec.op("read"):
        texts = read_sources()
    with profspec.op("count", attributes={"files": len(texts)}):
        counts = count_words(texts)
    vocabulary = [word for word, _ in counts.most_common(5000)]
    for word, count in counts.most_common(8):
        with profspec.op("look_alike", attributes={"word": word}):
            print(f"{count:7}  {word:10} looks like {look_alike(word, vocabulary)}")


if __name__ == "__main__":
    main()
