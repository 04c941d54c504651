"""Checks for the packages that the base install lacks."""

from importlib import import_module

from profiling_spec.errors import ProfspecError


class MissingExtraError(ProfspecError):
    """A command needs a package that is not installed."""


def need_export_extra(subject: str, *modules: str) -> None:
    for module in modules:
        try:
            import_module(module)
        except ImportError as error:
            raise MissingExtraError(
                f"{subject} needs the extra `export`, since {module} cannot be imported ({error}); "
                "install profspec[export], as with `pip install '.[export]'` in profspec's folder"
            ) from None
