"""Follows `ThreadPoolExecutor`, and with it `asyncio.to_thread` and `run_in_executor`."""

from typing import Any

from profspec.capture.following.methods import After, around, stand_in
from profspec.native import _native
from profspec.native.patches import Patches


def follow(patches: Patches) -> None:
    def patch(module: Any) -> None:
        stand_in(patches, module.ThreadPoolExecutor, "submit", _native.stand_in_submit)
        stand_in(patches, module._base.Future, "cancel", _native.stand_in_cancel)
        around(patches, module.ThreadPoolExecutor, "map", before_map)

    patches.when_imported("concurrent.futures.thread", patch)


def before_map(args: list[Any], kwargs: dict[str, Any]) -> After:
    # With a buffer size, most items are submitted after the call, so the region's figures would be short.
    if len(args) < 2 or kwargs.get("buffersize"):
        return None
    fan_out = _native.begin_fan_out(args[1])
    return None if fan_out is None else lambda _: fan_out.close()
