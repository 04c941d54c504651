"""apart.py FILE FUNCTION RIG: calls the function with a new `Rig` of the module RIG."""

import importlib
import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1] / "support"))
    file, function, rig = sys.argv[1:]
    runpy.run_path(file)[function](importlib.import_module(rig).Rig())
