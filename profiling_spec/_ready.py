"""The ready profiles, resolved ahead of time: PyYAML and the loader would be a third of `profspec run`'s start.

After a change to configs/ or to the options, write the table again with `python -m profiling_spec._ready`.
"""

import json
import os
import zlib

from profiling_spec.options import ProfileOptions
from profiling_spec.resources import folder_of

_TABLE = os.path.join(os.path.dirname(__file__), "_ready.jsonl")
"""The checksum of the profiles on the first line, then each one's options."""


def _checksum() -> bytes:
    checksum = 0
    for entry in sorted(os.scandir(folder_of("configs")), key=lambda entry: entry.name):
        with open(entry.path, "rb", buffering=0) as file:
            checksum = zlib.crc32(os.fsencode(entry.name) + file.read(), checksum)
    return b"%d" % checksum


def looked_up(name: str) -> ProfileOptions | None:
    """None if no ready profile has this name, or if any has been edited since the table was written."""
    key = json.dumps([name.removesuffix(".yaml")]).encode().removesuffix(b"]") + b","
    try:
        with open(_TABLE, "rb") as file:
            checksum, *rows = file.read().splitlines()
        row = next((row for row in rows if row.startswith(key)), None)
        return (
            ProfileOptions.from_json(row[len(key) : -1].decode()) if row and checksum == _checksum() else None
        )
    except OSError:
        return None


def table() -> bytes:
    from profiling_spec._files import ready_paths
    from profiling_spec._resolution import resolved

    rows = [f'["{name}",{resolved(name, "", {}, {}).to_json()}]'.encode() for name in ready_paths()]
    return b"\n".join([_checksum(), *rows, b""])


if __name__ == "__main__":
    with open(_TABLE, "wb") as target:
        target.write(table())
