"""Follows a run's work into threads, tasks and pools. One set of hooks serves all sessions, while any is open."""

from profspec.capture.following import anyio_workers, executors, queues, tasks, thread_pools, threads, waits
from profspec.capture.following.threads import name_threads
from profspec.native.patches import Patches

__all__ = ["follow", "meet_program", "name_threads"]

_FOLLOWERS = (
    threads.follow,
    tasks.follow,
    queues.follow,
    waits.follow,
    executors.follow,
    thread_pools.follow,
    anyio_workers.follow,
)


def follow(patches: Patches) -> None:
    for follower in _FOLLOWERS:
        follower(patches)


def meet_program(whole_process: bool) -> None:
    """Learn of what is older than a session that is beginning."""
    threads.greet()
    tasks.greet()
    name_threads()
    if whole_process:
        tasks.adopt_waiting()
