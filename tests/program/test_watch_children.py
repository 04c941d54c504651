"""Each case has a process to itself, since any child of the test runner would count."""

import sys

import pytest

WATCH = """
import _posixsubprocess, os, sys
from profspec.capture.children import watch_children

originals = (_posixsubprocess.fork_exec, os.posix_spawn, os.posix_spawnp)
first, second = [], []
undo_first, undo_second = watch_children(first.append), watch_children(second.append)
undo_first()
import multiprocessing, subprocess
{}
at_once = len(second)
undo_second()
assert originals == (_posixsubprocess.fork_exec, os.posix_spawn, os.posix_spawnp)
assert getattr(subprocess, "_fork_exec", originals[0]) is originals[0]
print(len(first), at_once, len(second))
"""


@pytest.mark.parametrize(
    ("action", "told"),
    [
        ("pass", "0 0 0"),
        ("subprocess.run(['true']); subprocess.run(['true'])", "0 1 1"),
        ("os.wait() if os.fork() else os._exit(0)", "0 1 1"),
        ("p = multiprocessing.get_context('spawn').Process(); p.start(); p.join()", "0 1 1"),
        ("os.system('true')", "0 0 1"),
    ],
)
def test_a_watcher_is_told_once_and_leaves_nothing_patched(lab, action, told):
    done = lab.call([sys.executable, "-c", WATCH.format(action)])
    assert (done.stdout.strip(), done.stderr) == (told, "")
