"""`run`, `op` and `region`: how a program labels its own work."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from profspec.native.decorating import decorate

if TYPE_CHECKING:
    from profiling_spec.loading import ProfileSource
    from profspec._reading import Bundle
    from profspec.capture.profiled_run import ProfiledRun
    from profspec.native._native import RunBlock, begin_run, op, region
else:
    try:
        from profspec.native._native import begin_run, op, region
    except ImportError:
        from profspec._idle_marks import begin_run, op, region

__all__ = ["op", "region", "run"]

_F = TypeVar("_F", bound=Callable[..., Any])


class run:
    """One unit of work, such as a request or a training step. A context manager, or a decorator.

    Every open session sees it. With `profile` it is also captured alone, into `bundle`, and with `output_prefix`
    that bundle is a file. `name` and `attributes` may be changed until the block ends.
    """

    __slots__ = (
        "_block",
        "_bundle",
        "_discarded",
        "_open",
        "_own",
        "_prefix",
        "_profile",
        "attributes",
        "name",
    )

    def __init__(
        self,
        name: str,
        attributes: Mapping[str, Any] | None = None,
        *,
        profile: "ProfileSource | None" = None,
        output_prefix: str | os.PathLike[str] | None = None,
    ) -> None:
        if not isinstance(name, str):
            raise TypeError('profspec.run needs a name that is a str, as in profspec.run("checkout")')
        self.name, self.attributes = name, attributes
        self._profile, self._prefix = profile, output_prefix
        self._open = self._discarded = False
        self._block: RunBlock | None = None
        self._own: ProfiledRun | None = None
        self._bundle: Bundle | None = None

    def discard(self) -> None:
        """Keep this run out of the averages, as for a probe or a warm-up. Its own bundle is dropped."""
        self._discarded = True

    @property
    def bundle(self) -> "Bundle | None":
        """This run's own bundle, once its block has ended. None if it was not captured, or not kept."""
        if self._bundle is None and self._own and self._own.result is not None:
            from profspec._reading import Bundle

            self._bundle = Bundle(self._own.result)
        return self._bundle

    def __enter__(self) -> Self:
        if self._open:
            from profiling_spec.errors import SessionStateError

            raise SessionStateError("this run is already open; call profspec.run again for each unit of work")
        if self._profile is not None:
            from profspec.capture.profiled_run import begin_profiled_run

            self._bundle = None
            self._own = begin_profiled_run(self.name, self._profile, self._prefix)
        self._open = True
        self._block = begin_run(self.name, self._own.recorder if self._own else None, True)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *rest: object) -> None:
        block, discarded = self._block, self._discarded
        self._block = None
        self._open = self._discarded = False
        if block is None:
            return
        wall_ns = block.end(self.name, self.attributes, discarded)
        if self._own:
            from profiling_spec.errors import SessionFailedError

            try:
                self._own.end(wall_ns, block.handle.pending, discarded)
            except SessionFailedError:
                if error_type is None:  # The program's own exception comes first. The bundle has the cause.
                    raise

    def __call__(self, function: _F, /) -> _F:
        def another() -> run:
            return run(self.name, self.attributes, profile=self._profile, output_prefix=self._prefix)

        return cast(_F, decorate(function, another))
