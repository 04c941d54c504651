"""The plugin that the scheduler hands to every worker, now and later."""

from typing import Any

from distributed import WorkerPlugin

import profspec


def make_plugin(session: str, options: str, host: str, output: str) -> WorkerPlugin:
    """Its class is local and names nothing of profspec's, so it is pickled whole.

    A worker that could not unpickle it, for lack of profspec, would fail to start.
    """
    version = profspec.__version__

    class Profspec(WorkerPlugin):  # type: ignore[misc]
        attendant: Any = None

        async def setup(self, worker: Any) -> None:
            greeting = {"worker": worker.address, "name": str(worker.name)}
            try:
                import profspec as installed

                if installed.__version__ != version:
                    raise RuntimeError(
                        f"it has profspec {installed.__version__}, and the client has {version}"
                    )
                from profspec.integrations._dask.worker import Attendant

                self.attendant = Attendant(worker, session, options, host, output)
                greeting |= self.attendant.greeting()
            except ImportError as error:
                greeting["refusal"] = f"it cannot import profspec ({error}); install it there"
            except Exception as error:
                causes = getattr(error, "problems", None) or [error]
                greeting["refusal"] = "; ".join(" ".join(str(cause).split()) for cause in causes)
            await worker.scheduler.log_event(topic=session, msg=greeting)

        def transition(self, key: Any, start: str, finish: str, **kwargs: Any) -> None:
            if self.attendant and finish == "executing":
                self.attendant.check_executor(key)

        async def teardown(self, worker: Any) -> None:
            if self.attendant:
                await self.attendant.leave()

    return Profspec()
