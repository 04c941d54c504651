"""What a begin chunk says of its process's place among several hosts."""

import functools
import os
import zlib
from typing import Any


def whereabouts() -> dict[str, Any]:
    return {key: value for key, value in (("clock", _clock(os.getpid())), ("torchrun", _seat())) if value}


@functools.lru_cache(maxsize=1)
def _clock(pid: int) -> str | None:
    """The same wherever CLOCK_MONOTONIC is the same: one boot, with one offset of the time namespace."""
    boot = _read("/proc/sys/kernel/random/boot_id")
    return f"{zlib.crc32(boot + _read('/proc/self/timens_offsets')):08x}" if boot else None


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""


def _seat() -> dict[str, int] | None:
    """Schedulers set RANK for torchrun itself too, but only its workers have LOCAL_RANK."""
    try:
        seat = {key: int(os.environ[key.upper()]) for key in ("rank", "local_rank", "world_size")}
        return seat | {"attempt": int(os.environ.get("TORCHELASTIC_RESTART_COUNT", 0))}
    except (KeyError, ValueError):
        return None
