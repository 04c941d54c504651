"""Captures a workload with one backend, in this process or under `profspec run`."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs

from profiling_spec.errors import ProfspecError, UnsupportedSelectionError
from profiling_spec.loading import load
from profiling_spec.options import ProfileOptions
from profspec._reading import Bundle
from profspec.bundle.sinks import MemorySink
from profspec.capture.plan import Plan, make_plan
from profspec.capture.session import Session

Profile = Mapping[str, Any]
PATIENCE_S = 600


class TrialError(Exception):
    """A capture that should have worked did not."""


def options_of(profile: Profile) -> ProfileOptions:
    return load(profile, env=False)


@attrs.frozen
class Workload:
    work: Callable[[], object] | tuple[str, ...]

    @property
    def command(self) -> tuple[str, ...] | None:
        return None if callable(self.work) else self.work

    def plan(self, profile: Profile) -> Plan:
        return make_plan(options_of(profile), self.command)

    def refusal(self, profile: Profile) -> str | None:
        try:
            self.plan(profile)
        except UnsupportedSelectionError as error:
            return "; ".join(problem.reason for problem in error.problems)
        return None

    def capture(self, profile: Profile) -> Bundle:
        if not callable(self.work):
            return _capture_command(profile, self.work)
        sink = MemorySink()
        try:
            with Session(options_of(profile), sink=sink):
                self.work()
        except ProfspecError as error:
            raise TrialError(str(error)) from error
        return Bundle(sink.data)


def _capture_command(profile: Profile, command: tuple[str, ...]) -> Bundle:
    with tempfile.TemporaryDirectory() as folder:
        config, output = Path(folder, "profile.json"), Path(folder, "trial.pspec")
        config.write_text(json.dumps(options_of(profile).to_mapping()))
        run_python(
            "-m", "profspec", "run", "-q", "--profile-config", str(config), "-o", str(output), "--", *command
        )
        return Bundle(output.read_bytes())


def run_python(*arguments: str) -> None:
    done = subprocess.run(
        [sys.executable, *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=PATIENCE_S,
    )
    if done.returncode:
        raise TrialError(f"exit status {done.returncode}: {done.stderr.strip()[-2000:]}")
