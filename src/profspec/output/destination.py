"""Writes an output so that it appears whole or not at all."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator
from typing import BinaryIO

from profiling_spec.errors import OutputError
from profspec.bundle.output_file import check_output


@contextlib.contextmanager
def whole_file(path: str, overwrite: bool, inputs: Iterable[str] = ()) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` if the block succeeds. `-` is standard output."""
    if path == "-":
        yield sys.stdout.buffer
        return
    exists = os.path.exists(path)
    if exists and any(os.path.exists(source) and os.path.samefile(path, source) for source in inputs):
        raise OutputError(f"cannot write {path!r}: it is also an input; choose another name")
    try:
        # A pipe or a device holds nothing to keep, and must not be replaced by a file.
        if path == "/dev/stdout" or (exists and not os.path.isfile(path) and not os.path.isdir(path)):
            with open(path, "ab") as device:
                yield device
        else:
            check_output(path, overwrite)
            with _replacing(os.path.realpath(path), overwrite) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {path!r}: {error.strerror or error}") from None


@contextlib.contextmanager
def _replacing(target: str, overwrite: bool) -> Iterator[BinaryIO]:
    descriptor, draft = tempfile.mkstemp(prefix=".profspec-", suffix=".part", dir=os.path.dirname(target))
    try:
        with open(descriptor, "wb") as file:
            yield file
        check_output(target, overwrite)  # It may have appeared while this one was written.
        os.replace(draft, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
