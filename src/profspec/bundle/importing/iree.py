"""Imports an `.ireeprof` file. It has no notion of a request, so all of it is one run."""

from typing import IO

import attrs

from profiling_spec.records import Run
from profspec.bundle.foreign.chrome import ForeignFileError
from profspec.bundle.foreign.iree import IreeProfile
from profspec.bundle.importing.streams import Import

_RUN = 1


def convert(file: IO[bytes], job: Import) -> None:
    job.format = "ireeprof"
    survey = IreeProfile(file)  # A stream begins with its first time and its families.
    first, last, count = 1 << 63, 0, 0
    for record in survey:
        count += 1
        if (start := getattr(record, "start", getattr(record, "time", None))) is not None:
            first, last = min(first, start), max(last, start + getattr(record, "wall_ns", 0))
    if not count:
        raise ForeignFileError(
            "it holds no events" if survey.whole else "it is cut off before its first event"
        )
    if not survey.whole:
        job.cut = "it is cut off or damaged, or IREE never ended its session; the rest is missing"
    job.begin(min(first, last), survey.delivered)
    for record in IreeProfile(file):
        job.add(attrs.evolve(record, run=_RUN) if hasattr(record, "run") else record)
    if first <= last:
        job.add(Run(_RUN, "session", first, last - first, finished=survey.whole))
    job.end(last)
