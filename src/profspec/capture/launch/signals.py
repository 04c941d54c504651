"""Passes the launcher's signals on, so that the program gets each exactly once."""

import contextlib
import os
import signal

FORWARDED = frozenset(
    {
        signal.SIGHUP,
        signal.SIGINT,
        signal.SIGQUIT,
        signal.SIGABRT,
        signal.SIGUSR1,
        signal.SIGUSR2,
        signal.SIGALRM,
        signal.SIGTERM,
        signal.SIGWINCH,
        *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
    }
)
AWAITED = FORWARDED | {signal.SIGCHLD}

_SI_KERNEL = 0x80
_OF_TERMINAL = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH)


def forward_until_exit(pid: int) -> int:
    """Return the program's wait status. `AWAITED` must have been blocked since before it started."""
    witness = _Witness()
    try:
        while True:
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                return status
            received = signal.sigwaitinfo(AWAITED)
            if received.si_signo == signal.SIGCHLD:
                continue
            from_terminal = received.si_code == _SI_KERNEL and received.si_signo in _OF_TERMINAL
            to_group = witness.also_got(received.si_signo) or from_terminal
            if received.si_pid != pid and not (to_group and os.getpgid(pid) == os.getpgrp()):
                with contextlib.suppress(PermissionError):
                    os.kill(pid, received.si_signo)
    finally:
        witness.dismiss()


class _Witness:
    """An idle process in the launcher's group, which tells a signal to the group from one to the launcher alone.

    The two look the same to their receiver, but the program has already had the first kind. The witness has every
    signal blocked, so those that it was sent stay pending, where /proc shows them.
    """

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._pid, self._lifeline = self._spawn()

    def also_got(self, number: int) -> bool:
        if pending := self._pending():
            # A pending signal cannot be cleared from outside, so a fresh witness takes over.
            self._seen |= pending
            successor = self._spawn()
            self.dismiss()
            self._pid, self._lifeline = successor
        got = number in self._seen
        self._seen.discard(number)
        return got

    def dismiss(self) -> None:
        os.close(self._lifeline)
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            os.waitpid(self._pid, 0)

    @staticmethod
    def _spawn() -> tuple[int | None, int]:
        # `cat` ends when its input does, so it cannot outlive the launcher.
        source, lifeline = os.pipe()
        actions = [
            (os.POSIX_SPAWN_DUP2, source, 0),
            (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
            (os.POSIX_SPAWN_DUP2, 1, 2),
        ]
        try:
            return os.posix_spawn(
                "/bin/cat", ["cat"], {}, file_actions=actions, setsigmask=FORWARDED
            ), lifeline
        except OSError:
            return None, lifeline
        finally:
            os.close(source)

    def _pending(self) -> set[int]:
        with contextlib.suppress(OSError), open(f"/proc/{self._pid}/status", "rb") as status:
            for line in status:
                if line.startswith(b"ShdPnd:"):
                    mask = int(line.split()[1], 16)
                    return {number for number in FORWARDED if mask >> (number - 1) & 1}
        return set()
