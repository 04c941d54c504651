import profspec


class Captured(profspec.Session):
    """A session in memory."""

    def __init__(self, *families, sink=None, work_callbacks=None, **profile):
        self.sink = sink or profspec.MemorySink()
        extra = {"work_callbacks": work_callbacks} if work_callbacks else {}
        super().__init__({"data_families": list(families), **profile}, sink=self.sink, **extra)

    @property
    def bundle(self):
        return profspec.Bundle(self.sink.data)

    def records(self, kind):
        return list(self.bundle.records(kind))

    def report(self, run=None):
        return self.bundle.report(run)
