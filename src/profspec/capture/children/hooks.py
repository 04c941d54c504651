"""One set of hooks serves every capture that follows children. Call these with `open_sessions.changing` held."""

from profspec.capture.children import endings, spawners
from profspec.capture.children.family import Family
from profspec.capture.children.members import families
from profspec.capture.following import process_pools
from profspec.native.patches import Patches

_of_all, _of_children = Patches(), Patches()


def join(family: Family) -> None:
    first, first_child = not families, family.descent and not _in_child()
    families.append(family)
    if first:
        spawners.follow(_of_all)
        process_pools.follow(_of_all)
    if first_child:
        endings.follow(_of_children)


def leave(family: Family) -> None:
    if family in families:
        families.remove(family)
    if not _in_child():
        _of_children.undo()
    if not families:
        _of_all.undo()


def _in_child() -> bool:
    return any(family.descent for family in families)
