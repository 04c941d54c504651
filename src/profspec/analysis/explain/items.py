"""The life of each work item, from queue events of which some may be missing."""

from collections.abc import Iterable

import attrs

from profspec.analysis.explain.evidence import Event


@attrs.define
class Item:
    id: int
    kind: str
    queue: tuple[str, int | None]
    """Its name and ordinal."""
    function: str
    run: int
    thread: int = 0
    """The one that worked on it."""
    submitter: int = 0
    """The thread that enqueued it."""
    enqueued: int | None = None
    started: int | None = None
    stopped: int | None = None
    abandoned: int | None = None

    def wait(self, end: int) -> tuple[int, int] | None:
        """When it was queued, if that is known. One that is still waiting at `end` has waited until then."""
        left = self.abandoned if self.started is None else self.started
        if self.enqueued is None or (left is None and (self.stopped is not None or self.kind == "device")):
            return None
        return self.enqueued, end if left is None else left


def items_of(events: Iterable[Event]) -> list[Item]:
    items: dict[tuple[str, str, int], Item] = {}
    for event in events:
        key = event.queue_kind, event.queue, event.item
        if key not in items:
            queue = event.queue, event.queue_ordinal
            items[key] = Item(event.item, event.queue_kind, queue, event.function, event.run)
        item = items[key]
        if event.event == "enqueue":
            item.enqueued, item.submitter = event.time, event.thread
        elif event.event == "start":
            item.started, item.thread = event.time, event.thread
        elif event.event == "stop":
            item.stopped, item.thread = event.time, item.thread or event.thread
        elif event.event == "abandon":
            item.abandoned = event.time
    return list(items.values())
