"""Picks the weight of an export among those that were captured."""

from collections.abc import Iterable

from profiling_spec.errors import ProfspecError
from profspec.analysis.scope import Scope
from profspec.output.exports._omissions import omissions, present_kinds
from profspec.output.layout.weights import WEIGHTS


def captured_weights(scope: Scope, among: Iterable[str] = WEIGHTS) -> list[str]:
    present = present_kinds(scope)
    return [weight for weight in among if present.intersection(WEIGHTS[weight].kinds)]


def chosen_weight(scope: Scope, weight: str | None, among: Iterable[str] = WEIGHTS) -> str:
    """An empty file would read as "nothing took any time", so a weight that was not captured is refused."""
    captured = captured_weights(scope, among)
    if captured and weight in (None, *captured):
        return weight or captured[0]
    kinds = dict.fromkeys(kind for name in ([weight] if weight else among) for kind in WEIGHTS[name].kinds)
    remedy = f"--weight can be {', '.join(captured)}" if captured else "`profspec report` shows what there is"
    raise ProfspecError(f"nothing to export: the bundles have no record of {', '.join(kinds)}; {remedy}")


def single_weight_notes(scope: Scope, weight: str, among: Iterable[str] = WEIGHTS) -> list[str]:
    others = [name for name in captured_weights(scope, among) if name != weight]
    choice = f"; --weight can also be {', '.join(others)}" if others else ""
    return [
        f"the file holds one weight, {WEIGHTS[weight].summary}{choice}",
        *omissions(scope, WEIGHTS[weight].kinds),
    ]
