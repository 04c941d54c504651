"""Kills a profiled program at random moments. Each bundle must open, and lack at most one flush interval.

Usage: kills.py [TIMES]
"""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import profspec

INTERVAL_MS = 250
# A flush is not instant, and the kill itself takes a moment to arrive.
ALLOWANCE_MS = 25
PROGRAM = """
import os, time, profspec
print(os.getpid(), flush=True)
while True:
    with profspec.op("__main__.step"):
        time.sleep(0.001)  # Too slow to fill the buffer, so only the periodic flush saves anything.
"""


def lost_to_one_kill(path: Path, delay: float) -> float:
    """The milliseconds between the last op in the bundle and the kill."""
    script = path.with_suffix(".py")
    script.write_text(PROGRAM)
    command = [sys.executable, "-m", "profspec", "run", "-q", "-f", "-o", path]
    command += ["--profile-config", Path(__file__).with_name("everything.yaml"), script]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as launcher:
        pid, started = int(launcher.stdout.readline()), time.monotonic_ns()
        time.sleep(delay)
        killed = time.monotonic_ns()
        os.kill(pid, signal.SIGKILL)
    bundle = profspec.open(path)
    health = bundle.report()["health"]
    assert not health["complete"] and any("SIGKILL" in problem for problem in health["problems"]), health
    return (killed - max((op.start + op.wall_ns for op in bundle.records("op")), default=started)) / 1e6


def main(times: int) -> int:
    moments = random.Random(1)
    with tempfile.TemporaryDirectory() as folder:
        losses = [
            lost_to_one_kill(Path(folder, "killed.pspec"), moments.uniform(0, 0.6)) for _ in range(times)
        ]
    print(
        f"{times} kills: every bundle opened; the most lost was {max(losses):.0f} ms of a {INTERVAL_MS} ms interval"
    )
    return max(losses) > INTERVAL_MS + ALLOWANCE_MS


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 200))
