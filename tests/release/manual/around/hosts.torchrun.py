import sys

import profspec

with profspec.session("ops", output="steps.pspec"):
    exec(sys.argv[1], {"profspec": profspec, "loader": range(3), "train": str})
assert [run.name for run in profspec.open("steps.pspec").records("run")] == ["step"] * 3
