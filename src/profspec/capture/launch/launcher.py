"""Profiles one program from start to end."""

import contextlib
import os
import time
from typing import TYPE_CHECKING

from profiling_spec.errors import ProfspecError
from profiling_spec.options import ProfileOptions
from profiling_spec.values import as_dict, frozen
from profspec.bundle.format import EXIT, json_chunk
from profspec.bundle.output_file import check_output
from profspec.capture.interpreter import require_extension
from profspec.capture.launch.handover import Orders, hand_over
from profspec.capture.launch.process import Ending, run_to_end, signals_held
from profspec.capture.launch.program import Program

if TYPE_CHECKING:
    from profspec.capture.launch.collecting import Collection
    from profspec.capture.plan import Plan


class RefusedError(ProfspecError):
    """The program's interpreter refused the capture, before the program's first line."""


@frozen
class Outcome:
    ending: Ending
    bundle: str | None
    """None if nothing was written."""
    failure: str | None
    """Why the capture failed, if it did."""


def launch(
    options: ProfileOptions, plan: "Plan | None", program: Program, output: str, overwrite: bool
) -> Outcome:
    """Run the program. If this raises, it has not run and the output is as it was."""
    require_extension(options.name)
    check_output(output, overwrite)
    orders = Orders(options.to_json(), output, overwrite, "PYTHONPATH" in program.environment)
    with signals_held() as mask, hand_over(orders, program.is_this_python) as handover:
        collection = _collection(plan, program, handover.folder, output, overwrite) if plan else None
        prepared = collection.program if collection else program
        environment = prepared.environment
        if not collection or collection.needs_python:
            environment = handover.environment(environment)
        with contextlib.ExitStack() as meanwhile:

            def started(pid: int) -> None:
                if collection:
                    meanwhile.enter_context(collection.following(pid))

            ending = run_to_end(prepared.command, environment, mask, started)
            ended = time.monotonic_ns()
        messages = handover.messages()
        if "refused" in messages:
            raise RefusedError(messages["refused"][0])
        problems = _not_profiled(messages) if options.processes.children else []
        failures = messages.get("failed", [])
        if collection:
            collection.collect(ended, python_began="began" in messages)
            problems += collection.problems
            failures += collection.failures
        if "began" not in messages and not (collection and collection.attached):
            unused = collection.backends if collection else []
            failure = _nothing_attached(program, ending, messages.get("unable", []), unused)
            return Outcome(ending, None, next(iter(failures), failure))
        try:
            _append_exit(output, ending, ended, problems)
        except OSError as error:
            failures.append(f"the capture failed: cannot write {output!r}: {error.strerror}")
    return Outcome(ending, output, failures[0] if failures else None)


def _collection(plan: "Plan", program: Program, folder: str, output: str, overwrite: bool) -> "Collection":
    from profspec.capture.launch.collecting import Collection

    return Collection(plan, program, folder, output, overwrite)


def _nothing_attached(program: Program, ending: Ending, unable: list[str], unused: list[str]) -> str:
    if unable:
        cause = unable[0]
    elif ending.signal:
        cause = "a signal ended it before the capture had begun"
    else:
        cause = (
            "it started no Python, or one that ignores PYTHONPATH (-E, -I, -S, or a wrapper that resets it)"
        )
    if unused:
        cause += f"\n  and it made no use of {' or '.join(unused)} that could be seen"
    return f"no producer attached to {program.command[0]!r}, so no bundle was written\n  {cause}"


def _not_profiled(messages: dict[str, list[str]]) -> list[str]:
    return [f"a Python was not profiled: {text}" for text in dict.fromkeys(messages.get("unable", []))]


def _append_exit(output: str, ending: Ending, ended: int, problems: list[str]) -> None:
    fields = {"time": ended, **as_dict(ending), **({"problems": problems} if problems else {})}
    rest = json_chunk(EXIT, 0, 0, fields)
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
    try:
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    finally:
        os.close(descriptor)
