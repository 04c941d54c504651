"""However a program or its disk ends, nothing is lost in silence."""

import signal
import subprocess
import sys
import textwrap

import pytest

FLUSHED = """
import ctypes, os, resource, signal, sys, time, profspec
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
with profspec.op("early"):
    pass
while not list(profspec.open("out.pspec").records("op")):
    time.sleep(0.01)
"""


@pytest.mark.parametrize(
    ("ending", "status", "words"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", -signal.SIGKILL, "SIGKILL"),
        ("ctypes.string_at(8)", -signal.SIGSEGV, "SIGSEGV"),
        ("os._exit(0)", 0, "status 0"),
        ("os.execv(sys.executable, ['python', '-c', 'exit(9)'])", 9, "status 9"),
    ],
    ids=["SIGKILL", "segfault", "os._exit", "exec"],
)
@pytest.mark.usefixtures("each_profile")
def test_all_up_to_the_last_flush_opens_and_health_says_how_it_ended(lab, ending, status, words):
    lab.write(FLUSHED + ending)
    done = lab.run()
    assert (done.returncode, done.stderr) == (status, "")
    assert lab.ops() == {"early": 1}
    assert not lab.health()["complete"]
    assert words in lab.problems()


@pytest.mark.parametrize(("own_status", "status"), [(0, 125), (7, 7)])
def test_a_disk_that_fills_fails_the_capture_and_not_the_program(lab, own_status, status):
    # A limit on file size fails a write half-way, as a full disk does, and needs no privilege.
    fills = f"""
        sys.dont_write_bytecode = True  # The limit would cut cached bytecode short too.
        resource.setrlimit(resource.RLIMIT_FSIZE, (os.path.getsize("out.pspec") + 100,) * 2)
        for index in range(2000):
            with profspec.op("late", attributes={{"index": index}}):
                pass
        print("finished")
        sys.exit({own_status})
    """
    lab.write(FLUSHED + textwrap.dedent(fills))
    done = lab.run()
    assert (done.returncode, done.stdout) == (status, "finished\n")
    assert "the capture failed" in done.stderr
    assert "File too large" in done.stderr
    assert lab.ops()["early"] == 1
    assert not lab.health()["complete"]


# In a mount namespace of its own, which takes the small disk with it when the shell ends.
ON_A_SMALL_DISK = (
    'mount -t tmpfs -o size=8m small disk && cd disk && "$@"; status=$?; cp out.pspec ..; exit $status'
)


@pytest.mark.usefixtures("each_profile")
def test_a_really_full_disk_fails_the_capture_and_keeps_the_earlier_data(lab):
    (lab.folder / "disk").mkdir()
    apart = ["unshare", "--map-root-user", "--mount"]
    probe = ["env", *apart, "mount", "-t", "tmpfs", "small", "disk"]
    if subprocess.run(probe, cwd=lab.folder, capture_output=True, check=False).returncode:
        pytest.skip("needs the privilege to mount a tmpfs in a namespace of its own")
    fills = """
        with open("ballast", "wb", buffering=0) as ballast:
            try:
                while True:
                    ballast.write(bytes(1 << 16))
            except OSError as error:
                print(error.strerror)
        for index in range(200):
            with profspec.op("late", attributes={"noise": os.urandom(1000).hex()}):
                pass
        print("finished")
    """
    lab.write(FLUSHED + textwrap.dedent(fills))
    done = lab.call([*apart, "sh", "-c", ON_A_SMALL_DISK, "sh", *lab.command("../app.py")])
    assert (done.returncode, done.stdout) == (125, "No space left on device\nfinished\n")
    assert "the capture failed" in done.stderr
    assert "No space left on device" in done.stderr
    assert "Traceback" not in done.stderr
    assert lab.ops()["early"] == 1
    assert not lab.health()["complete"]


CHILDREN = {
    "subprocess": "import subprocess; subprocess.run(['sh', '-c', 'env | sort'])",
    "python": "import subprocess, sys; subprocess.run([sys.executable, '-S', '-c', 'import sys; print(sys.path)'])",
    "posix_spawn": "import os; os.waitpid(os.posix_spawnp('echo', ['echo', 'child'], os.environ), 0)",
    "system": "import os; os.system('echo child')",
}


@pytest.mark.parametrize("source", CHILDREN.values(), ids=CHILDREN)
def test_a_child_without_profspec_runs_untouched_and_health_says_so(lab, source):
    lab.write(source)
    assert lab.unchanged().stdout
    assert "not profiled" in lab.problems()


def test_children_are_not_mentioned_when_they_are_not_wanted(lab):
    lab.write(CHILDREN["subprocess"])
    assert lab.run("--set", "processes.children=false", "app.py").returncode == 0
    assert lab.health()["problems"] == []


def test_a_second_python_of_the_command_is_unchanged_too(lab):
    lab.write("import os; print(os.environ.get('PYTHONPATH'))")
    lab.unchanged("--", "sh", "-c", '"$0" app.py; "$0" app.py again', sys.executable)
    assert lab.health()["problems"] == []
