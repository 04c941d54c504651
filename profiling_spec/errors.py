"""Every error that profspec raises on purpose."""

from collections.abc import Iterable

from profiling_spec.values import frozen


class ProfspecError(Exception):
    """The root of profspec's errors."""


def _printable(text: str) -> str:
    # Keys and values come from files and programs, and must not steer a terminal.
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


@frozen
class Problem:
    """One thing that is wrong with a profile, or that this machine cannot do for it."""

    key: str
    """Such as `counter_sets[0].counters[1]`. Empty when the fault is the whole file's."""
    reason: str
    remedy: str = ""
    origin: str = ""
    """Where the value came from: `file:line`, a variable or a flag."""
    value: str = ""

    def __str__(self) -> str:
        subject = ": ".join(part for part in (self.key, self.value) if part)
        heading = "  ".join(part for part in (self.origin, subject) if part)
        details = [
            _printable(line) for text in (self.reason, self.remedy) for line in text.split("\n") if line
        ]
        return "\n  ".join([_printable(heading), *details]) if heading else "\n".join(details)


class _Refusal(ProfspecError):
    """Lists every problem at once, under a headline."""

    _headline = ""

    def __init__(self, problems: Iterable[Problem], subject: str = "") -> None:
        self.problems = tuple(problems)
        self._subject = subject or "the profile"
        super().__init__(self.problems, subject)

    def __str__(self) -> str:
        lines = [f"  {line}" for problem in self.problems for line in str(problem).split("\n")]
        return "\n".join([self._headline.format(_printable(self._subject)), *lines])


class InvalidProfileError(_Refusal):
    """The profile is wrong on any machine."""

    _headline = "{} is not valid; nothing was run"


class UnsupportedSelectionError(_Refusal):
    """The profile is valid, but this machine cannot capture it exactly."""

    _headline = "this machine cannot capture {} exactly; nothing was run"


class SessionStateError(ProfspecError):
    """A session was asked for something that its state does not allow, such as a second `begin`."""


class SessionFailedError(ProfspecError):
    """A session that had begun could not keep its promise. The program itself was not disturbed."""


class OutputError(ProfspecError):
    """An output cannot be written."""


class BundleError(ProfspecError):
    """A bundle cannot be read."""
