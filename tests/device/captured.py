import profspec


class Captured(profspec.Session):
    """A session in memory."""

    def __init__(self, backend, families, sink=None, **profile):
        self.sink = sink or profspec.MemorySink()
        super().__init__({"data_families": list(families), "backends": [backend], **profile}, sink=self.sink)

    @property
    def bundle(self):
        return profspec.Bundle(self.sink.data)

    def records(self, kind):
        return list(self.bundle.records(kind))

    def report(self, run=None):
        return self.bundle.report(run)
