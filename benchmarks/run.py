"""Runs the named benchmarks, or all of them, each in a process of its own. Run it on an idle machine."""

import os
import platform
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).resolve().parent


def main() -> int:
    known = sorted(
        path.stem for path in FOLDER.glob("*.py") if "\ndef main(" in path.read_text() and path.stem != "run"
    )
    names = sys.argv[1:] or known
    if unknown := set(names) - set(known):
        sys.exit(f"no benchmark is named {', '.join(sorted(unknown))}; there are {', '.join(known)}")
    print(f"Python {platform.python_version()}, {platform.machine()}, {os.cpu_count()} cores", flush=True)
    # Without cached bytecode, start-up would be mostly compiling.
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONDONTWRITEBYTECODE"}
    failed = False
    for name in names:
        print(f"\n== {name}", flush=True)
        command = [sys.executable, "-c", f"import {name}; {name}.main()"]
        failed |= subprocess.run(command, cwd=FOLDER, env=environment, check=False).returncode != 0
    return failed


if __name__ == "__main__":
    sys.exit(main())
