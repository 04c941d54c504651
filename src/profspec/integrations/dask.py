"""A session over a whole Dask cluster: the client and every worker, in one bundle at the client."""

import contextlib
import os
import sys
from typing import TYPE_CHECKING, Self

from profiling_spec.errors import Problem, ProfspecError, SessionStateError, UnsupportedSelectionError
from profiling_spec.loading import ProfileSource
from profspec.bundle.output_file import check_output, output_path
from profspec.bundle.sinks import NewFileSink, SharedFileSink
from profspec.capture.session import Session, plan_capture

try:
    import distributed
except ImportError as error:
    raise ImportError(
        "profspec's Dask plugin needs the extra `dask`: pip install 'profspec[dask]'"
    ) from error

if TYPE_CHECKING:
    from profspec.integrations._dask.roster import Member, Roster

__all__ = ["ClusterSession"]

_SHORTEST_INTERVAL_SECONDS = 1
"""Each fetch costs the scheduler a connection for each worker."""


class _ClusterRefusal(UnsupportedSelectionError):
    _headline = "this cluster cannot capture {} exactly; nothing was captured"


class ClusterSession(Session):
    """A `profspec.Session` that also captures each worker of `client`'s cluster, and those that join later.

    Each task is an op in the run that submitted it. The workers' records come back through the scheduler.
    """

    def __init__(
        self,
        client: distributed.Client,
        options: ProfileSource | None = None,
        *,
        output: str | os.PathLike[str] | None = None,
        overwrite: bool = False,
    ) -> None:
        if not isinstance(client, distributed.Client):
            raise TypeError(f"a ClusterSession takes a distributed.Client first, not {type(client).__name__}")
        super().__init__(options, output=output, overwrite=overwrite)
        self._client = client
        self._roster: Roster | None = None
        self._name = self._file = ""

    def begin(self) -> Self:
        """Begin here and on every worker, or raise, naming each worker that refused, and leave nothing behind."""
        if self._roster:
            raise SessionStateError("this session is already open; end it first, or make another")
        if plan_capture(self.options) is None:
            return self
        from profspec.integrations._dask import plugin, roster, tasks

        self._refuse(self._own_problems(tasks.obstacle()))
        path = self._output or output_path(self.options.output.path, sys.argv[0] if sys.argv else "")
        self._file = os.path.abspath(path)
        check_output(self._file, self._overwrite)
        name = self._name = f"profspec-{os.urandom(8).hex()}"
        interval = max(_SHORTEST_INTERVAL_SECONDS, self.options.output.flush_interval_ns / 1e9)
        workers = self._roster = roster.Roster(self._client, name, interval)
        tasks.clients.add(name)
        try:
            # The workers go first, so that a refusal leaves an existing output as it was.
            orders = plugin.make_plugin(name, self.options.to_json(), os.uname().nodename, self._file)
            try:
                self._client.sync(workers.enlist, orders)
            except (OSError, RuntimeError) as error:
                self._refuse([Problem("", f"not every worker could be reached: {error!r}")])
            self._refuse(
                [Problem("", f"{each.label}: {each.refusal}") for each in workers.members if each.refusal]
            )
            super().begin()
            assert self._live
            tasks.join(name, self._live.recorder)
            self._client.sync(workers.open, self._live.recorder, SharedFileSink(self._file).write)
        except BaseException:
            with contextlib.suppress(ProfspecError):
                self.end()
            raise
        return self

    def _file_sink(self) -> NewFileSink:
        return NewFileSink(self._file, overwrite=self._overwrite)

    def _own_problems(self, obstacle: str | None) -> list[Problem]:
        problems = [Problem("", obstacle, "upgrade profspec and distributed")] if obstacle else []
        if self._client.asynchronous:
            problems.append(Problem("", "the client is asynchronous", "begin with a blocking Client"))
        elif self._client.status != "running":
            problems.append(Problem("", f"the client is {self._client.status}"))
        output = self.options.output
        if output.rotate_size_bytes or output.rotate_age_ns:
            key = "output.rotate_size" if output.rotate_size_bytes else "output.rotate_age"
            remedy = "end the session and begin another instead"
            problems.append(
                Problem(key, "a cluster's bundle cannot be rotated", remedy, self.options.origin(key))
            )
        return problems

    def _refuse(self, problems: list[Problem]) -> None:
        if problems:
            raise _ClusterRefusal(problems, self.options.name)

    def flush(self) -> None:
        """Write all that has been recorded so far, here and on every worker."""
        if self._roster and self._is_connected():
            with contextlib.suppress(OSError):  # The scheduler is gone, and `end` will say what that cost.
                self._client.sync(self._roster.flush)
        super().flush()

    def end(self) -> None:
        """Close the bundle. Raises `SessionFailedError` if the capture failed here or on a worker."""
        workers, self._roster = self._roster, None
        if workers is None:
            return
        from profspec.integrations._dask import tasks

        connected = self._is_connected()
        try:
            if connected:
                with contextlib.suppress(Exception):  # Each worker that this leaves without an end is named.
                    self._client.sync(workers.dismiss)
        finally:
            workers.close()
            tasks.leave(self._name)
            tasks.clients.discard(self._name)
            for member in workers.members:
                self._account_for(member, connected)
            super().end()

    def _is_connected(self) -> bool:
        """False in a forked child too, where the client's loop has no thread."""
        return self._client.status == "running" and (self._live is None or self._live.is_open)

    def _account_for(self, member: "Member", connected: bool) -> None:
        if not (self._live and self._live.is_open):
            return
        if member.failure:
            self._live.recorder.fail(f"on {member.label}, {member.failure}")
        elif member.is_capturing:
            if member.missed_since is not None:
                fate = "was lost"
            else:
                fate = "did not answer at the end" if connected else "was cut off when the client closed"
            self._live.recorder.report_problem(f"{member.label} {fate}; its latest records are missing")
