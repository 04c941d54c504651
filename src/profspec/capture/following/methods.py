"""Puts a native stand-in (see follow/stand_in.c) in the place of a method."""

from collections.abc import Callable
from typing import Any

from profspec.native import _native
from profspec.native.patches import Patches

After = Callable[[Any], object] | None


def stand_in(patches: Patches, owner: type, name: str, make: Callable[[Any], object]) -> None:
    real = next(vars(each)[name] for each in owner.__mro__ if name in vars(each))
    patches.replace(owner, name, make(real))


def around(
    patches: Patches, owner: type, name: str, before: Callable[[list[Any], dict[str, Any]], After]
) -> None:
    stand_in(patches, owner, name, lambda real: _native.stand_in_around(real, before))
