"""Runs one harness under atheris: `python fuzz/run.py NAME [libFuzzer's flags, or inputs to replay]`.

A harness is a module here with `seeds()` and `one(data)`. A fault is that `one` raises, hangs or fills the memory.
"""

import importlib
import os
import pkgutil
import sys
from pathlib import Path

import atheris

LIMITS = ("-max_len=16384", "-timeout=60", "-rss_limit_mb=2048")


def main():
    name, *arguments = sys.argv[1:]
    with atheris.instrument_imports(include=["profspec"]):
        for package in ("profspec.bundle", "profspec.analysis", "profspec.output"):
            for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
                importlib.import_module(module.name)
    harness = importlib.import_module(name)
    folder = Path("build", "fuzz", name)
    (folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(harness.seeds()):
        (folder / "corpus" / f"seed-{number}").write_bytes(seed)
    if not any(map(os.path.exists, arguments)):
        arguments.append(str(folder / "corpus"))
    atheris.Setup([sys.argv[0], *LIMITS, f"-artifact_prefix={folder}/", *arguments], harness.one)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
