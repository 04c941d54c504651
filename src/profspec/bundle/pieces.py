"""Reads the pieces of a rotated capture as the one file that they would have been."""

import bisect
import io
import itertools
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

from profspec.bundle.reader import BundleReader


def join_pieces(readers: Sequence[BundleReader]) -> list[BundleReader]:
    """The same bundles, with those that continue each other's sessions made into one."""
    groups: list[list[BundleReader]] = []
    for reader in readers:
        rotated = _rotated_streams(reader)
        related = [group for group in groups if any(rotated & _rotated_streams(other) for other in group)]
        groups = [group for group in groups if group not in related]
        groups.append([*itertools.chain(*related), reader])
    return [group[0] if len(group) == 1 else _JoinedReader(group) for group in groups]


def _rotated_streams(reader: BundleReader) -> set[int]:
    return {stream.id for stream in reader.streams if stream.resumed or stream.is_continued}


def _start_of(reader: BundleReader) -> int:
    return min(
        (began for each in reader.streams if isinstance(began := each.begin.get("began"), int)), default=0
    )


class _JoinedReader(BundleReader):
    def __init__(self, pieces: list[BundleReader]) -> None:
        self._pieces = sorted(pieces, key=_start_of)
        super().__init__(b"")
        self.path, self.label = self._pieces[-1].path, f"{self._pieces[-1].label} and its earlier pieces"

    def open_file(self) -> BinaryIO:
        return io.BufferedReader(_Concatenation([(piece.open_file, piece.size) for piece in self._pieces]))


class _Concatenation(io.RawIOBase):
    """Holds one file open at a time, since a day's capture can have thousands."""

    def __init__(self, parts: list[tuple[Callable[[], BinaryIO], int]]) -> None:
        self._openers = [opener for opener, _ in parts]
        self._starts = [0, *itertools.accumulate(size for _, size in parts)]
        self._position, self._index = 0, -1
        self._file: BinaryIO = io.BytesIO()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._starts[-1])[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        index = bisect.bisect_right(self._starts, self._position) - 1
        if index >= len(self._openers):
            return 0
        if index != self._index:
            self._file.close()
            self._file, self._index = self._openers[index](), index
        self._file.seek(self._position - self._starts[index])
        data = self._file.read(min(len(buffer), self._starts[index + 1] - self._position))
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._file.close()
        super().close()
