"""What a producer is handed: the recorder, the clock and the current run."""

import functools
import os
import time
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import Any

from profiling_spec import records
from profiling_spec.families import LOSSY, DataFamily, family_named, family_names
from profiling_spec.options import ProfileOptions
from profiling_spec.producer import Assignment, RunHandle
from profiling_spec.values import frozen
from profspec.bundle.schema import fields_of
from profspec.native import _native
from profspec.native.callbacks import attributes_as_json

# Their ids and totals are the recorder's own business.
_RESERVED = ("function", "frame", "run", "late_work", "loss", "progress")


@functools.cache
def _layout(record_class: Any) -> tuple[int, Callable[[Any], Any], tuple[int, ...]]:
    """The native table for a class of records, how to get a row, and which of its columns are JSON."""
    kind = getattr(record_class, "kind", "")
    is_table = bool(kind and getattr(records, record_class.__name__, None) is record_class)
    if not is_table or kind in _RESERVED:
        raise TypeError(f"a producer cannot write a {record_class.__name__}; see profiling_spec.records")
    fields = fields_of(record_class).values()
    family = record_class.family_name
    columns = " ".join(f"{field.name}:{field.type_char}" for field in fields)
    table = _native.define_table(kind, columns, family, bool(family and family_named(family) & LOSSY))
    get = attrgetter(*(field.name for field in fields))
    json_columns = tuple(index for index, field in enumerate(fields) if field.is_json)
    return table, get if len(fields) > 1 else lambda record: (get(record),), json_columns


class SessionRecorder:
    """The contract's `Recorder`, over the native one."""

    def __init__(self, options: ProfileOptions, of_one_run: bool) -> None:
        selection = options.capture_filter
        pattern = selection.executable_function_pattern
        self.stream = int.from_bytes(os.urandom(8)) | 1
        self.native = _native.Recorder(
            stream=self.stream,
            capacity=options.output.buffer_bytes,
            flush_interval=options.output.flush_interval_ns,
            of_one_run=of_one_run,
            pattern=None if pattern is None else pattern.encode(errors="surrogatepass"),
            queue_ordinal=-1 if selection.queue_ordinal is None else selection.queue_ordinal,
            device_only=not {"executable_function_pattern", "queue_ordinal"}.issuperset(
                selection.active_predicates
            ),
            skip_first=options.runs.skip_first,
            one_in=options.runs.one_in,
            slower_than=0 if of_one_run else options.runs.slower_than_ns,
        )
        self._of_one_run = of_one_run

    def write(self, record: Any, run: RunHandle | None = None) -> None:
        table, get_row, json_columns = _layout(record.__class__)
        if run is None and self._of_one_run and getattr(record, "run", None) == 0 and _is_work(record):
            return
        row = list(get_row(record))
        for column in json_columns:
            row[column] = attributes_as_json(row[column]).decode() if row[column] else None
        self.native.write(table, row, run)

    def write_rows(self, record_class: type, rows: Iterable[Iterable[Any]]) -> None:
        """For many records that have no run and no attributes: each row is the values of the fields."""
        table, write = _layout(record_class)[0], self.native.write
        for row in rows:
            write(table, [*row], None)

    def count_loss(self, family: DataFamily, cause: str, count: int = 1) -> None:
        self.native.count_loss(",".join(family_names(family)), cause, count)

    def report_problem(self, message: str) -> None:
        self.write(records.HealthProblem(records.Text(message)))

    def report_unmatched(self, name: str) -> None:
        self.native.note_unmatched(name)

    def fail(self, cause: str) -> None:
        self.native.fail(cause)


def _is_work(record: Any) -> bool:
    """Work outside any run is not one run's own. A counter's interval describes the whole process."""
    return not isinstance(record, records.CounterRange)


@frozen
class Context:
    assignment: Assignment
    recorder: SessionRecorder

    def now(self) -> int:
        return time.monotonic_ns()

    def current_run(self) -> RunHandle | None:
        return _native.current_run()

    def current_op(self) -> int:
        return _native.current_op()
