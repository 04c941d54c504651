"""The pytest plugin at work. Each process that runs tests writes a bundle, and the one that reports reads them all."""

import contextlib
import io
import os
import shutil
import tempfile
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from profiling_spec.errors import ProfspecError, SessionFailedError
from profiling_spec.loading import load
from profiling_spec.options import ProfileOptions
from profspec._marks import run
from profspec.bundle.output_file import check_output
from profspec.capture.session import Session, plan_capture

_HANDOVER = "profspec"
_FAILURES = {"passed": None, "broken": "a budget is broken", "unknown": "a budget could not be checked"}
_ONE_FILE = {"output.rotate_size": 0, "output.rotate_age": 0, "output.max_total": 0}


class ProfiledTests:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._tests: set[str] = set()
        self._bundles: list[Path] = []
        self._summary = ""
        self._failure: str | None = None
        handover = getattr(config, "workerinput", {}).get(_HANDOVER)
        self._is_worker = handover is not None
        if handover:
            self._options, self._own_bundle = ProfileOptions.from_json(handover[0]), Path(handover[1])
            return
        # Absolute, since a test may leave the process in another folder.
        self._output = config.option.profspec_output and os.path.abspath(config.option.profspec_output)
        if self._output and os.path.lexists(self._output):
            raise pytest.UsageError(f"{self._output} exists, and was kept; remove it, or choose another name")
        try:
            self._options = _options(config.option.profspec_profile)
            self._captures = plan_capture(self._options) is not None
            if self._output:
                check_output(self._output, overwrite=False)
        except ProfspecError as error:
            raise pytest.UsageError(str(error)) from None
        self._folder = Path(tempfile.mkdtemp(prefix="profspec-"))
        self._own_bundle = self._folder / "tests.pspec"
        config.add_cleanup(lambda: shutil.rmtree(self._folder, ignore_errors=True))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        """xdist is starting a worker."""
        self._bundles.append(self._folder / f"worker-{len(self._bundles)}.pspec")
        node.workerinput[_HANDOVER] = self._options.to_json(), str(self._bundles[-1])

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        if self._config.option.collectonly or self._config.pluginmanager.has_plugin("dsession"):
            return (yield)
        session = Session(self._options, output=self._own_bundle)
        try:
            session.begin()
        except ProfspecError as error:
            raise pytest.UsageError(str(error)) from None
        self._bundles.append(self._own_bundle)
        try:
            return (yield)
        finally:
            with contextlib.suppress(
                SessionFailedError
            ):  # The bundle has the cause, and the summary shows it.
                session.end()

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, object, object]:
        """Fixtures stay outside the run, or the first test would pay for those that all share."""
        __tracebackhide__ = True
        with run(item.nodeid) as test:
            try:
                return (yield)
            except pytest.skip.Exception:
                test.discard()
                raise

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._tests.add(report.nodeid)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._is_worker or not self._tests:
            return
        text = io.StringIO()
        try:
            self._failure = self._summarise(text)
        except ProfspecError as error:
            self._failure = str(error)
            text.write(f"error: {error}\n")
        self._summary = text.getvalue()
        if self._failure and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._summary:
            terminalreporter.write_sep("=", "profspec")
            terminalreporter.write_line(self._summary.strip("\n"))
        if self._failure:  # Counted as an error, or pytest's last line would be green above a status of 1.
            place = ("profspec", None, "profspec")
            error = pytest.TestReport("profspec", place, {}, "failed", self._failure, "teardown")
            terminalreporter.stats.setdefault("error", []).append(error)

    def _summarise(self, text: io.StringIO) -> str | None:
        """What went wrong, unless the capture worked and every budget passed."""
        from profspec.analysis.budgets import check_budgets
        from profspec.analysis.explain import explain_slowest
        from profspec.bundle.reader import BundleReader
        from profspec.output.destination import whole_file
        from profspec.output.terminal import budgets, slowest_tests
        from profspec.output.terminal.blocks import Line
        from profspec.output.terminal.render import print_blocks

        if not self._captures:
            unchecked = ", so the budgets cannot pass" if self._options.budgets else ""
            text.write(f"PROFSPEC_DISABLE is set: nothing was captured{unchecked}\n")
            return "the budgets could not be checked" if unchecked else None
        readers = [BundleReader(path) for path in self._bundles]
        slowest = explain_slowest(readers, self._tests, self._config.option.profspec_slowest)
        print_blocks(slowest_tests.blocks(slowest), text)
        if self._output:
            with whole_file(self._output, overwrite=False) as output:
                for path in self._bundles:
                    with path.open("rb") as bundle:
                        shutil.copyfileobj(bundle, output)
            print_blocks(
                [Line(""), Line(f"Wrote {self._output}; `profspec explain --run NAME` tells more.")], text
            )
        result = check_budgets(readers, self._options)
        print_blocks(
            [
                Line(""),
                *(
                    budgets.blocks(result)
                    if self._options.budgets
                    else slowest_tests.health(result["health"])
                ),
            ],
            text,
        )
        if any((stream.end or {}).get("status") == "failed" for each in readers for stream in each.streams):
            return "the capture failed"
        return _FAILURES[result["verdict"]]


def _options(profile: str) -> ProfileOptions:
    options = load(profile, overrides=_ONE_FILE)
    if options.selects_nothing:  # A profile of budgets alone. Without a family there would be no session.
        return load(profile, overrides=_ONE_FILE | {"data_families": ["host_execution_events"]})
    return options
