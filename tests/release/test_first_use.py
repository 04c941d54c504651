import subprocess
import sys

PROGRAM = """
import os, signal, sys, threading, time, profspec

inside = threading.Event()

class SlowFinder:
    def find_spec(self, name, path=None, target=None):
        if name == "profspec._marks":
            from importlib.machinery import PathFinder
            spec = PathFinder.find_spec(name, path)
            real = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (inside.set(), time.sleep(0.2), real(module))
            return spec

sys.meta_path.insert(0, SlowFinder())
threading.Thread(target=lambda: profspec.run).start()
inside.wait()
if not (child := os.fork()):
    signal.alarm(20)
    with profspec.op("in the child"):
        os._exit(0)
print(os.waitpid(child, 0)[1])
"""


def test_a_fork_during_another_threads_first_use_does_not_hang_the_child():
    result = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert result.stdout == "0\n", result.stderr
