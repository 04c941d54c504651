"""Where a session's bytes go."""

from typing import Protocol

from profiling_spec.values import frozen


@frozen
class SessionInfo:
    """What a sink learns before the first chunk."""

    name: str
    """The profile's name."""
    pid: int
    host: str
    began_unix_ns: int


@frozen
class SessionStatus:
    """How a session ended."""

    ok: bool
    cause: str | None = None
    """Why it failed, when it did."""


class Sink(Protocol):
    """Receives one bundle. The session holds the sink from `begin` to `end`, and never calls it twice at once."""

    def begin_session(self, info: SessionInfo) -> None:
        """Get ready. Raising refuses the session, and no other method is called."""

    def write(self, chunk: bytes) -> None:
        """Take the bundle's next bytes, on any thread. Raising fails the session, never the program."""

    def end_session(self, status: SessionStatus) -> None:
        """Finish. Called exactly once after a `begin_session` that returned."""
