from profiling_spec.records import Sample
from profspec.bundle.writer import BundleWriter

MS = 1_000_000


class Planted(BundleWriter):
    """A bundle whose true figures are the ones that the test put in."""

    def __init__(self, pid=41, **begin):
        self.pieces = []
        super().__init__(self.pieces.append)
        usual = {"pid": pid, "host": "box", "command": ["app.py"], "began": 0, "library_paths": ["/lib"]}
        self.begin(usual | begin)

    def put(self, *records):
        for record in records:
            self.add(record)
        return self

    def frames(self, *names, line=5):
        """The id of a stack, given outermost first. A name that starts with `lib.` is library code."""
        files = {name: "/lib/lib.py" if name.startswith("lib.") else "/app/app.py" for name in names}
        return self.stack([(self.function(name, files[name], 1), line) for name in names])

    def sample(self, names, start_ms, end_ms, state="running", line=5, **fields):
        wall = round((end_ms - start_ms) * MS)
        cpu = wall if state in ("running", "native") else 0
        return self.put(
            Sample(round(end_ms * MS), wall, cpu, self.frames(*names, line=line), state, **fields)
        )

    def finish(self, **end):
        """The bundle's bytes."""
        self.end({"time": 1000 * MS, "status": "ok"} | end)
        return b"".join(self.pieces)
