"""Turns other profilers' files into streams of a bundle."""

import itertools
import os
from collections.abc import Callable
from typing import IO

from profspec.bundle import ireeprof
from profspec.bundle.foreign.chrome import ForeignFileError, TraceEvents
from profspec.bundle.importing import chrome, iree, onnxruntime
from profspec.bundle.importing.source import Source
from profspec.bundle.importing.streams import Import
from profspec.bundle.limits import LimitError


def import_file(file: IO[bytes], path: str, write: Callable[[bytes], object]) -> Import:
    """Write the chunks of one stream for each process in the file. The content decides how it is read."""
    job = Import(os.path.basename(path), write)
    try:
        source = Source(file)
        if source.start.startswith(ireeprof.MAGIC):
            with source.seekable() as whole:
                iree.convert(whole, job)
        else:
            _convert_json(source, job)
    except (ForeignFileError, LimitError) as error:
        raise ForeignFileError(f"cannot import {path!r}: {error}") from None
    return job


def _convert_json(source: Source, job: Import) -> None:
    trace = TraceEvents(source, source.json_encoding())
    rest = iter(trace)
    if (first := next(rest, None)) is None:
        raise ForeignFileError(trace.damage or "it holds no events")
    convert = onnxruntime.convert if onnxruntime.begins_with(first) else chrome.convert
    convert(itertools.chain([first], rest), trace, job)
