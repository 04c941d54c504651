"""What `profspec run` adds to an empty program, beside memray, and what `import profspec` costs, beside logging."""

import sys
import tempfile
from pathlib import Path

import process_tree
from measure import CONTROL, show

COMMANDS = {
    "bare": "empty.py",
    CONTROL: "empty.py",
    "memray run": "-m memray run -q -f -o out empty.py",
    "profspec run": "-m profspec run -q -f -o out empty.py",
    "import logging": "-c __import__('logging')",
    "import profspec": "-c __import__('profspec')",
}


def main():
    times = {name: [] for name in COMMANDS}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "empty.py").touch()
        for _ in range(15):
            for name, arguments in COMMANDS.items():
                usage = process_tree.run([sys.executable, *arguments.split()], cwd=folder)
                if usage.failure:
                    sys.exit(f"{name}: {usage.failure}")
                times[name].append(usage.ended - usage.began)
    bare = min(times.pop("bare"))
    added = {name: (min(each) - bare) * 1e3 for name, each in times.items()}
    targets = {"profspec run": added["memray run"], "import profspec": added["import logging"]}
    show("Milliseconds added, from launch to exit", added, {name: round(ms) for name, ms in targets.items()})
