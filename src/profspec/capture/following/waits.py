"""Notices when a run or a region blocks. Futures, `wait`, `as_completed`, queues and pools all come down to these."""

import threading

from profspec.capture.following.methods import stand_in
from profspec.native import _native
from profspec.native.patches import Patches


def follow(patches: Patches) -> None:
    stand_in(patches, threading.Condition, "wait", _native.stand_in_wait)
    stand_in(patches, threading.Thread, "join", _native.stand_in_wait)
