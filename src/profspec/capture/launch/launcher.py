"""Profiles one program from start to end."""

import os
import time
from pathlib import Path

from profiling_spec.errors import ProfspecError
from profiling_spec.values import as_dict, frozen
from profspec.bundle.format import EXIT, json_chunk
from profspec.bundle.output_file import check_output
from profspec.capture.launch.collecting import Collection
from profspec.capture.launch.handover import Orders, hand_over
from profspec.capture.launch.process import Ending, run_to_end, signals_held
from profspec.capture.launch.program import Program
from profspec.capture.plan import Plan


class RefusedError(ProfspecError):
    """The program's interpreter refused the capture, before the program's first line."""


@frozen
class Outcome:
    ending: Ending
    bundle: Path | None
    """None if nothing was written."""
    failure: str | None
    """Why the capture failed, if it did."""


def launch(plan: Plan, program: Program, output: Path, overwrite: bool) -> Outcome:
    """Run the program under the plan. If this raises, the program has not run and the output is as it was."""
    check_output(output, overwrite)
    orders = Orders(plan.options.to_json(), str(output), overwrite, "PYTHONPATH" in program.environment)
    with signals_held() as mask, hand_over(orders) as handover:
        collection = Collection(plan, program, handover.folder)
        prepared = collection.program
        ending = run_to_end(prepared.command, handover.environment(prepared.environment), mask)
        ended = time.monotonic_ns()
        messages = handover.messages()
        if "refused" in messages:
            raise RefusedError(messages["refused"][0])
        collection.collect(output, overwrite, ending.pid, ended, python_began="began" in messages)
        if "began" not in messages and not collection.attached:
            failure = _nothing_attached(program, ending, messages.get("unable", []), collection.backends)
            return Outcome(ending, None, next(iter(collection.failures), failure))
        problems = _not_profiled(messages) if plan.options.processes.children else []
        problems += collection.problems
        failures = messages.get("failed", []) + collection.failures
        try:
            _append_exit(output, ending, ended, problems)
        except OSError as error:
            failures.append(f"the capture failed: cannot write {str(output)!r}: {error.strerror}")
    return Outcome(ending, output, failures[0] if failures else None)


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


def _append_exit(output: Path, ending: Ending, ended: int, problems: list[str]) -> None:
    fields = {"time": ended, **as_dict(ending), **({"problems": problems} if problems else {})}
    rest = json_chunk(EXIT, 0, 0, fields)
    descriptor = os.open(output, os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK)
    try:
        while rest:
            rest = rest[os.write(descriptor, rest) :]
    finally:
        os.close(descriptor)
