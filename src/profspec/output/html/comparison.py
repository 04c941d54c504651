"""The page of `profspec compare --html`."""

from collections.abc import Sequence
from typing import Any

from profspec.analysis.compare.stacks import mean_stacks
from profspec.bundle.reader import BundleReader
from profspec.output.comparison import Comparison
from profspec.output.html.blocks import block_data
from profspec.output.html.document import document
from profspec.output.html.flames import tree_data
from profspec.output.html.room import Room
from profspec.output.terminal.comparison import blocks

_MOST_FRAMES = 10_000


def comparison_page(
    comparison: Comparison, base: Sequence[BundleReader], new: Sequence[BundleReader]
) -> bytes:
    sides = [{node: round(ms * 1e6) for node, ms in side.items()} for side in mean_stacks(base, new)]
    flame = {
        "label": "Time",
        "summary": "CPU time and waits, as a mean over processes",
        "unit": "nanoseconds",
    }

    def fill(room: Room) -> dict[str, Any]:
        # Against a side with no samples, every function would look new or gone.
        sampled = all(any(side.values()) for side in sides)
        return {
            "kind": "comparison",
            "title": "Comparison",
            "fail_over": comparison["fail_over"],
            "blocks": block_data(blocks(comparison), room),
            "flames": [flame | tree_data(sides, _MOST_FRAMES, room)] if sampled else [],
        }

    return document(fill)
