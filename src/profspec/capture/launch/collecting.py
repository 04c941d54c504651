"""Serves the producers that capture a command from outside: see `profiling_spec.producer.CommandProducer`."""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from profiling_spec import records
from profiling_spec.errors import Problem, ProfspecError, UnsupportedSelectionError
from profiling_spec.families import FILTERED, DataFamily, family_names
from profiling_spec.producer import Assignment, CommandCapture, RunHandle
from profiling_spec.values import evolve, frozen
from profspec.bundle.sinks import FileSink
from profspec.capture.launch.program import Program
from profspec.capture.plan import Plan, Step
from profspec.capture.preamble import describe_capture

_MOST_UNMATCHED_NAMES = 5000


class _Process:
    """The contract's `ProcessRecorder`: one stream of the bundle."""

    def __init__(self, write: Callable[[bytes], object], begin: dict[str, Any], header: bool) -> None:
        from profspec.bundle.writer import BundleWriter

        self._writer = BundleWriter(write, header=header)
        self._writer.begin(begin)
        self._unmatched: dict[str, None] = {}
        self._families: set[str | None] = set()
        self._ended: int | None = None
        self._whole = True
        self.failure: str | None = None

    def write(self, record: Any, run: RunHandle | None = None) -> None:
        self._families.add(record.family_name)
        self._writer.add(evolve(record, run=run.id) if run and hasattr(record, "run") else record)

    def count_loss(self, family: DataFamily, cause: str, count: int = 1) -> None:
        self.write(records.Loss(",".join(family_names(family)), cause, count))

    def report_problem(self, message: str) -> None:
        self.write(records.HealthProblem(records.Text(message)))

    def report_unmatched(self, name: str) -> None:
        if len(self._unmatched) < _MOST_UNMATCHED_NAMES:
            self._unmatched[name] = None

    def fail(self, cause: str) -> None:
        self.failure = self.failure or cause

    def ended(self, time: int) -> None:
        self._ended = time

    def cut_off(self) -> None:
        self._whole = False

    def flush(self) -> None:
        self._writer.flush()

    def close(self, command_ended: int) -> None:
        if self._families.isdisjoint(family_names(FILTERED)):
            for name in self._unmatched:
                self.write(records.Unmatched(records.Text(name)))
        self._writer.flush()
        if self._whole or self.failure:
            status = "failed" if self.failure else "ok"
            self._writer.end({"time": self._ended or command_ended, "status": status, "cause": self.failure})


@frozen
class _Context:
    assignment: Assignment
    environment: Mapping[str, str]
    folder: str
    open_process: Callable[..., _Process]


class Collection:
    """Prepares a command for each such producer of a plan, and afterwards writes what they collect."""

    def __init__(self, plan: Plan, program: Program, folder: str, output: str, overwrite: bool) -> None:
        self._output, self._python_began = FileSink(output, overwrite=overwrite), False
        self._first_pid: int | None = None
        self._plan, self._given = plan, program.command
        self.program = program
        """With the producers' variables and arguments."""
        self.attached: list[Step] = []
        self.problems: list[str] = []
        self.failures: list[str] = []
        self._captures: list[tuple[Step, CommandCapture]] = []
        self._open: dict[int, list[_Process]] = defaultdict(list)
        self._failed: set[int] = set()
        """This and the above go by the `id` of a step."""
        for index, step in enumerate(plan.steps):
            if hasattr(step.producer, "prepare"):
                self._prepare(step, os.path.join(folder, f"producer-{index}"))
        self._began = time.monotonic_ns()

    def _prepare(self, step: Step, folder: str) -> None:
        def open_process(
            pid: int | None = None, command: Sequence[str] | None = None, began: int | None = None
        ) -> _Process:
            return self._open_process(step, pid or self._pid, command or self._given, began or self._began)

        try:
            os.mkdir(folder)
            context = _Context(step.assignment, self.program.environment, folder, open_process)
            capture = step.producer.prepare(context)  # type: ignore[attr-defined]
        except ProfspecError:
            raise
        except Exception as error:
            reason = f"{step.backend}: {step.producer.name} could not start: {type(error).__name__}: {error}"
            problem = Problem("backends", reason, value=step.backend)
            raise UnsupportedSelectionError([problem], self._plan.options.name) from error
        if capture:
            self._captures.append((step, capture))
            first, *rest = self.program.command
            self.program = evolve(
                self.program,
                command=(first, *capture.arguments, *rest),
                environment={**self.program.environment, **capture.environment},
            )

    @property
    def backends(self) -> list[str]:
        """Those that were ready for the command."""
        return list(dict.fromkeys(step.backend for step, _ in self._captures))

    @property
    def needs_python(self) -> bool:
        """Whether a session in a Python of the command would add anything."""
        return sum(bool(capture.follow) for _, capture in self._captures) < len(self._plan.steps)

    def following(self, pid: int) -> contextlib.AbstractContextManager[None]:
        """For as long as the command runs."""
        self._pid = pid
        if self.needs_python:  # It is not yet known who will create the bundle.
            return contextlib.nullcontext()
        from profspec.capture.launch.spare_time import in_spare_time

        return in_spare_time(self._follow)

    def _follow(self) -> bool:
        found = False
        for step, capture in self._captures:
            if capture.follow and id(step) not in self._failed:
                with self._guarded(step):
                    found |= capture.follow()
                    for process in self._open[id(step)]:
                        process.flush()
        return found

    @contextlib.contextmanager
    def _guarded(self, step: Step) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._failed.add(id(step))
            cause = str(error) if isinstance(error, ProfspecError) else f"{type(error).__name__}: {error}"
            self.failures.append(f"the capture failed: {step.backend}: {cause}")
            for process in self._open[id(step)]:
                process.fail(f"{step.backend}: {cause}")

    def collect(self, ended: int, python_began: bool) -> None:
        """If a Python began the bundle, this adds to it. Otherwise the first process that is opened creates it."""
        self._python_began = python_began
        for step, capture in self._captures:
            if id(step) not in self._failed:
                with self._guarded(step):
                    capture.collect()
            self._close_processes(self._open.pop(id(step), []), ended)
        if self.attached and not python_began:
            self.problems += self._left_out()

    def _left_out(self) -> Iterator[str]:
        missed: dict[str, int] = defaultdict(int)
        for step in self._plan.steps:
            if all(step is not prepared for prepared, _ in self._captures):
                missed[step.backend] |= step.assignment.families
        for backend, families in missed.items():
            what = f"no {', '.join(family_names(families))}" if backend in self.backends else "nothing"
            yield f"the command started no Python, so {backend} captured {what}"

    def _close_processes(self, processes: list[_Process], ended: int) -> None:
        for process in processes:
            try:
                process.close(ended)
            except (OSError, ProfspecError) as error:
                process.fail(f"the bundle could not be written: {error}")
            if process.failure:
                self.failures.append(f"the capture failed: {process.failure}")

    def _open_process(self, step: Step, pid: int, command: Sequence[str], began: int) -> _Process:
        self._first_pid = self._first_pid or pid
        is_child = pid != self._pid and (self._python_began or pid != self._first_pid)
        if is_child and not self._plan.options.processes.children:
            return _Process(lambda chunk: None, {}, header=False)
        own_plan = evolve(self._plan, families=step.assignment.families, steps=(step,))
        begin = describe_capture(own_plan, began, None) | {"pid": pid, "command": list(command)}
        del begin["python"], begin["library_paths"]
        process = _Process(self._write, begin, header=not (self._python_began or self.attached))
        self.attached.append(step)
        self._open[id(step)].append(process)
        return process

    def _write(self, chunk: bytes) -> None:
        if not self._python_began:
            self._output.write(chunk)
        else:
            # In one write, since children may append too.
            with open(self._output.path, "ab", buffering=len(chunk) + 2) as file:
                file.write(chunk)
