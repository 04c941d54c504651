"""Names and creates the file that a bundle goes to."""

import errno
import itertools
import os
import re
import stat
import time

from profiling_spec.errors import OutputError

_PLACEHOLDER = r"\{(program|time|pid|host|rank)\}"
_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID")
_LONGEST_NAME_BYTES = 80
# O_NONBLOCK: opening a FIFO that nobody reads would otherwise hang.
_CREATE = os.O_WRONLY | os.O_CREAT | getattr(os, "O_NONBLOCK", 0)
_serial = itertools.count()


def output_path(template: str, program: str) -> str:
    """The absolute path for a template with {program}, {time}, {pid}, {host} and {rank}. Other braces are text."""

    def expand(match: re.Match[str]) -> str:
        match match[1]:
            case "program":
                return _harmless(os.path.basename(program.rstrip("/")).removesuffix(".py")) or "python"
            case "time":
                return time.strftime("%Y%m%d-%H%M%S")
            case "pid":
                return str(os.getpid())
            case "host":
                return _harmless(_host_name()) or "localhost"
            case _:
                ranks = (os.environ.get(variable, "") for variable in _RANK_VARIABLES)
                return _harmless(next(filter(None, ranks), "")) or "0"

    if not os.path.basename(template):
        raise OutputError(f"cannot write {template!r}: it names no file")
    return absolute(re.sub(_PLACEHOLDER, expand, os.path.expanduser(template)))


def check_output(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Raise what `create_output` would raise, leaving an existing file as it is and making no new one."""
    try:
        if overwrite and os.path.exists(path):
            os.close(_open(path, 0))
        elif os.path.lexists(path) and not overwrite:
            raise FileExistsError(errno.EEXIST, "")
        else:
            target = os.path.realpath(path)
            os.close(_open(target, os.O_EXCL))
            os.unlink(target)
    except (OSError, ValueError) as error:
        raise _output_error(path, error) from None


def create_output(path: str | os.PathLike[str], overwrite: bool) -> None:
    """Create the file, empty. Only its owner may read it, since a bundle holds names and arguments."""
    try:
        descriptor = _open(path, os.O_TRUNC if overwrite else os.O_EXCL)
        try:
            found = os.fstat(descriptor)
            if overwrite and stat.S_ISREG(found.st_mode) and found.st_uid == os.geteuid():
                os.fchmod(descriptor, 0o600)
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        raise _output_error(path, error) from None


def unique_output(prefix: str | os.PathLike[str]) -> str:
    """Create `prefix`, a timestamp and `.pspec`: a file that no other thread or process has been given."""
    start = os.path.expanduser(prefix)
    separator = "" if not start or start.endswith(("/", "-", "_", ".")) else "-"
    while True:
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)
        stamp = f"{time.strftime('%Y%m%d-%H%M%S', time.localtime(seconds))}.{nanoseconds // 1000:06}"
        path = absolute(f"{start}{separator}{stamp}-{os.getpid()}-{next(_serial)}.pspec")
        try:
            os.close(_open(path, os.O_EXCL))
        except FileExistsError:
            continue  # Hosts and containers that share a folder can share a pid too.
        except (OSError, ValueError) as error:
            raise _output_error(path, error) from None
        return path


def _open(path: str | os.PathLike[str], flags: int) -> int:
    return os.open(path, _CREATE | flags, 0o600)


def absolute(path: str) -> str:
    """Unlike `os.path.abspath`, it leaves `..` to the kernel, since a link may come before it."""
    try:
        whole = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    except FileNotFoundError:
        raise OutputError(f"cannot write {path!r}: the current folder no longer exists") from None
    return whole if os.pardir in whole.split(os.sep) else os.path.normpath(whole)


def _host_name() -> str:
    return os.uname().nodename if hasattr(os, "uname") else os.environ.get("COMPUTERNAME", "")


def _harmless(name: str) -> str:
    """One part of a file name: never a path, a hidden file, an option or a terminal code."""
    plain = re.sub(r"[^\w.-]+", "_", name).lstrip(".-")
    return plain.encode()[:_LONGEST_NAME_BYTES].decode(errors="ignore")


def _output_error(path: str | os.PathLike[str], error: Exception) -> OutputError:
    name = os.fspath(path)
    folder = os.path.dirname(name) or "."
    if os.path.isdir(name):
        cause = "it is a folder; name a file in it"
    elif isinstance(error, FileExistsError):
        cause = (
            "it exists, and was kept; choose another name, or replace it with -f (in Python, overwrite=True)"
        )
    elif isinstance(error, FileNotFoundError) and not os.path.isdir(folder):
        cause = f"the folder {folder!r} does not exist"
    else:
        cause = getattr(error, "strerror", None) or str(error)
    return OutputError(f"cannot write {name!r}: {cause}")
