"""Where the schemas and the ready profiles are: inside the package in a wheel, beside it in a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).absolute().parent


def _directory(name: str) -> Path:
    shipped = _PACKAGE / "_data" / name
    return shipped if shipped.is_dir() else _PACKAGE.parent / name


def schemas_dir() -> Path:
    return _directory("schemas")


def configs_dir() -> Path:
    return _directory("configs")
