"""Finds the files of this process's control group, in version 1 or 2 or a mix of both."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator

from profiling_spec.values import frozen

_NO_LIMIT = 1 << 62


@frozen
class Figure:
    """A number in a file: the one after `key` at the start of a line, times `scale`."""

    path: str
    key: str = ""
    scale: float = 1


def cgroup_figures(process: str = "/proc/self") -> dict[str, Figure]:
    """By the name of their metric. Where a group above has a tighter limit, the figures are that group's."""
    figures: dict[str, Figure] = {}
    if folders := _folders(process, "cpu"):
        figures |= _cpu_figures(folders)
    if folders := _folders(process, "memory"):
        figures |= _memory_figures(folders)
    return {name: figure for name, figure in figures.items() if _is_present(figure)}


def _cpu_figures(folders: list[str]) -> dict[str, Figure]:
    folder = _tightest(folders, _cpu_limit)
    stat, unified = f"{folder}/cpu.stat", os.path.exists(f"{folder}/cgroup.controllers")
    throttled = Figure(stat, "throttled_usec ", 1000) if unified else Figure(stat, "throttled_time ")
    figures = {
        "cgroup_periods": Figure(stat, "nr_periods "),
        "cgroup_throttled_periods": Figure(stat, "nr_throttled "),
        "cgroup_throttled_time": throttled,
    }
    if quota := _cpu_quota(folder):
        figures["cgroup_cpu_limit"] = quota
    return figures


def _memory_figures(folders: list[str]) -> dict[str, Figure]:
    unified = os.path.exists(f"{folders[0]}/cgroup.controllers")
    use, limit = (
        ("memory.current", "memory.max") if unified else ("memory.usage_in_bytes", "memory.limit_in_bytes")
    )
    folder = _tightest(folders, lambda folder: _limit(Figure(f"{folder}/{limit}")))
    return {"cgroup_memory": Figure(f"{folder}/{use}"), "cgroup_memory_limit": Figure(f"{folder}/{limit}")}


def _tightest(folders: list[str], limit_of: Callable[[str], float]) -> str:
    return min(folders, key=limit_of)


def _cpu_quota(folder: str) -> Figure | None:
    with contextlib.suppress(ValueError, IndexError, ZeroDivisionError):
        if both := _text(f"{folder}/cpu.max").split():
            return Figure(f"{folder}/cpu.max", scale=1 / int(both[1]))
        return Figure(f"{folder}/cpu.cfs_quota_us", scale=1 / int(_text(f"{folder}/cpu.cfs_period_us")))
    return None


def _cpu_limit(folder: str) -> float:
    quota = _cpu_quota(folder)
    return _limit(quota) if quota else _NO_LIMIT


def _limit(figure: Figure) -> float:
    word = next(iter(_text(figure.path).split()), "")
    return min(int(word) * figure.scale, _NO_LIMIT) if word.isdigit() else _NO_LIMIT


def _is_present(figure: Figure) -> bool:
    return any(line.startswith(figure.key) for line in _text(figure.path).splitlines())


def _folders(process: str, controller: str) -> list[str]:
    """The process's group and those above it, innermost first, as far as they are mounted."""
    groups = {}
    for controllers, group in re.findall(r"^\d+:(.*?):(.*)$", _text(f"{process}/cgroup"), re.MULTILINE):
        groups.update(dict.fromkeys(controllers.split(","), group))
    version_1 = controller in groups
    path = groups.get(controller if version_1 else "")
    for kind, options, root, point in _mounts(process):
        serves = kind == "cgroup" and controller in options if version_1 else kind == "cgroup2"
        # A group outside this process's namespace has `..` in its path.
        if serves and path and f"{path}/".startswith(f"{root.rstrip('/')}/") and ".." not in path.split("/"):
            parts = [part for part in path.removeprefix(root).split("/") if part]
            return [os.path.join(point, *parts[:depth]) for depth in range(len(parts), -1, -1)]
    return []


def _mounts(process: str) -> Iterator[tuple[str, list[str], str, str]]:
    for line in _text(f"{process}/mountinfo").split("\n"):
        mount, _, filesystem = line.partition(" - ")
        if filesystem.startswith("cgroup"):
            root, point = (
                re.sub(r"\\(\d{3})", lambda code: chr(int(code[1], 8)), each)
                for each in mount.split(" ")[3:5]
            )
            yield filesystem.split()[0], filesystem.split()[-1].split(","), root, point


def _text(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read())
    except OSError:
        return ""
