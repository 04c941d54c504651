"""Where the schemas and the ready profiles are: inside the package in a wheel, beside it in a checkout."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pathlib import Path

_PACKAGE = os.path.dirname(os.path.abspath(__file__))


def folder_of(name: str) -> str:
    shipped = os.path.join(_PACKAGE, "_data", name)
    return shipped if os.path.isdir(shipped) else os.path.join(os.path.dirname(_PACKAGE), name)


def _path_of(name: str) -> "Path":
    from pathlib import Path  # Too slow to import for a start that needs only a ready profile.

    return Path(folder_of(name))


def schemas_dir() -> "Path":
    return _path_of("schemas")


def configs_dir() -> "Path":
    return _path_of("configs")
