"""The program gets each signal once, and the launcher ends as the program did."""

import fcntl
import os
import pty
import signal
import sys
import termios

import pytest

WAITS = """
    import time, profspec
    with profspec.op("before"):
        pass
    print("ready", flush=True); [time.sleep(0.01) for _ in range(12_000)]
"""

# Signals stay blocked, so a second copy of one is still pending when SIGRTMAX, which is forwarded last, arrives.
COUNTS = """
    import signal, sys
    wanted = int(sys.argv[1])
    signal.pthread_sigmask(signal.SIG_BLOCK, [wanted, signal.SIGRTMAX])
    print("ready", flush=True)
    while (received := signal.sigwaitinfo([wanted, signal.SIGRTMAX])).si_signo == wanted:
        print(received.si_pid, flush=True)
"""


@pytest.fixture(autouse=True)
def default_dispositions():
    """A test run in the background or under nohup would pass its ignored signals on."""
    ignored = [
        n for n in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT) if signal.getsignal(n) == signal.SIG_IGN
    ]
    for number in ignored:
        signal.signal(number, lambda *_: None)
    yield
    for number in ignored:
        signal.signal(number, signal.SIG_IGN)


def ready(lab, *arguments, **options):
    process = lab.start(lab.command(*arguments), **options)
    assert process.stdout.readline() == "ready\n"
    return process


@pytest.mark.parametrize("children", ["true", "false"])
def test_a_signal_that_is_handled_and_raised_again_leaves_the_bundle_whole(lab, children):
    """As uvicorn ends on SIGTERM."""
    lab.write("""
        import signal, profspec
        usual = signal.signal(signal.SIGTERM, lambda *_: None)
        signal.raise_signal(signal.SIGTERM)
        with profspec.op("shutdown"):
            assert signal.signal(signal.SIGTERM, usual).__name__ == "<lambda>"
        assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
        signal.raise_signal(signal.SIGTERM)
        signal.pause()
    """)
    done = lab.run("--set", f"processes.children={children}", "app.py")
    assert (done.returncode, done.stderr) == (-signal.SIGTERM, "")
    assert lab.ops() == {"shutdown": 1}
    assert lab.health()["complete"]


@pytest.mark.parametrize(
    "number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda number: number.name
)
@pytest.mark.usefixtures("each_profile")
def test_a_fatal_signal_leaves_the_bundle_whole(lab, number):
    lab.write(WAITS)
    process = ready(lab)
    process.send_signal(number)
    _, err = process.communicate()
    assert process.returncode == -number
    if number == signal.SIGINT:
        assert err.endswith("KeyboardInterrupt\n")
        assert all("app.py" in line for line in err.splitlines() if line.startswith("  File"))
    else:
        assert err == ""
    assert lab.ops() == {"before": 1}
    assert lab.health()["dropped"] == []


def test_the_program_s_own_handler_decides(lab):
    lab.write(
        "import signal, sys; signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))\n"
        + WAITS.replace("\n    ", "\n")
    )
    process = ready(lab)
    process.terminate()
    assert process.wait() == 3
    assert lab.health()["complete"]


def test_a_signal_to_the_whole_group_is_not_forwarded_again(lab):
    # Real-time signals queue, so a second copy cannot merge with the first.
    lab.write(COUNTS)
    process = ready(lab, "app.py", str(int(signal.SIGRTMIN)))
    # A forwarded signal shows that the launcher is waiting.
    process.send_signal(signal.SIGRTMIN)
    assert int(process.stdout.readline()) == process.pid
    os.killpg(process.pid, signal.SIGRTMIN)
    assert int(process.stdout.readline()) == os.getpid()
    process.send_signal(signal.SIGRTMAX)
    assert (process.stdout.read(), process.wait()) == ("", 0)


def test_a_signal_that_the_program_sends_to_its_group_does_not_come_back(lab):
    lab.write(COUNTS.replace('print("ready"', 'import os; os.killpg(0, wanted); print("ready"'))
    process = ready(lab, "app.py", str(int(signal.SIGRTMIN)))
    assert int(process.stdout.readline()) not in (process.pid, os.getpid())
    process.send_signal(signal.SIGRTMIN)
    process.send_signal(signal.SIGRTMAX)
    assert (process.stdout.read(), process.wait()) == (f"{process.pid}\n", 0)


def test_ctrl_c_on_a_terminal_arrives_once(lab):
    lab.write(COUNTS)
    keyboard, terminal = pty.openpty()
    process = ready(
        lab, "app.py", "2", stdin=terminal, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)
    )
    # With the launcher stopped, a second SIGINT could only come after the program has taken the first.
    process.send_signal(signal.SIGSTOP)
    os.waitpid(process.pid, os.WUNTRACED)
    os.write(keyboard, b"\x03")
    assert process.stdout.readline() == "0\n"
    process.send_signal(signal.SIGCONT)
    process.send_signal(signal.SIGRTMAX)
    assert (process.stdout.read(), process.wait()) == ("", 0)
    os.close(keyboard)
    os.close(terminal)


def test_killing_the_launcher_kills_the_program(lab):
    lab.write(WAITS + "    print('survived')")
    process = ready(lab, "--", sys.executable, "app.py")
    process.kill()
    assert process.stdout.read() == ""
