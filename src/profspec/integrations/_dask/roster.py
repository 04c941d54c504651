"""The client's line to its workers, through the scheduler. All of this runs on the client's event loop.

A worker greets, refuses and says farewell by events on the session's topic. In between, the client asks it for
its chunks, and each answer also bounds the offset between their clocks.
"""

import asyncio
import contextlib
import contextvars
import itertools
import time
from collections.abc import Callable
from typing import Any

import attrs

from profiling_spec.records import ClockOffset
from profspec.bundle.format import file_header
from profspec.capture.recording import SessionRecorder

PATIENCE_SECONDS = 30
_FAREWELL_SECONDS = 2
"""The scheduler drops a retiring worker before that worker closes."""
_FIRST_ROUND_TRIPS = 8


@attrs.define
class Member:
    address: str
    name: str
    refusal: str | None
    stream: str | None
    """None unless it has a capture of its own."""
    received: int = 0
    ended: bool = False
    failure: str | None = None
    missed_since: float | None = None
    """When the scheduler was first found not to know it."""
    bounds: tuple[int, int] | None = None
    round_trips: int = 0

    @property
    def label(self) -> str:
        return f"Dask worker {self.address}" + (f" ({self.name})" if self.name != self.address else "")

    @property
    def is_capturing(self) -> bool:
        return self.stream is not None and not self.ended


class Roster:
    def __init__(self, client: Any, session: str, interval: float) -> None:
        self._client, self._session, self._interval = client, session, interval
        self.members: list[Member] = []
        self._by_address: dict[str, Member] = {}
        self._recorder: SessionRecorder | None = None
        self._held: list[bytes] = []
        self._write: Callable[[bytes], object] = self._held.append
        self._polls: list[asyncio.Task[None]] = []
        self._echoes: dict[int, asyncio.Event] = {}
        self._serial = itertools.count()

    async def enlist(self, plugin: Any) -> None:
        """When this returns, each worker has begun or has refused."""
        self._client.subscribe_topic(self._session, self._hear)
        await self._catch_up()
        await self._client.register_plugin(plugin, name=self._session)
        await self._catch_up()

    async def open(self, recorder: SessionRecorder, write: Callable[[bytes], object]) -> None:
        """The bundle exists now."""
        self._recorder, self._write = recorder, write
        self._store(b"".join(self._held))
        self._held.clear()
        present = list(self.members)
        for member in present:
            self._welcome(member)
        await asyncio.gather(*map(self._measure, present))

    async def flush(self) -> None:
        await self._catch_up()
        members = list(self.members)
        answers = await asyncio.gather(*(self._finish_with(member, "flush") for member in members))
        for member, answered in zip(members, answers, strict=True):
            if not answered and member.is_capturing and member.missed_since is None and self._recorder:
                self._recorder.report_problem(f"{member.label} did not flush within {PATIENCE_SECONDS} s")

    async def dismiss(self) -> None:
        for poll in self._polls:
            poll.cancel()
        try:
            await asyncio.gather(*(self._finish_with(member, "end") for member in list(self.members)))
            # A worker that joined meanwhile answers this with its farewell.
            with contextlib.suppress(Exception):
                withdrawn = self._client.unregister_worker_plugin(self._session)
                stuck = any(each.is_capturing and each.missed_since is None for each in self.members)
                await asyncio.wait_for(withdrawn, _FAREWELL_SECONDS if stuck else PATIENCE_SECONDS)
            await self._catch_up()
            while any(map(_may_yet_say_farewell, self.members)):
                await asyncio.sleep(0.02)
        finally:
            self.close()
            self._client.unsubscribe_topic(self._session)

    def close(self) -> None:
        self._recorder, self._write = None, len
        for poll in self._polls:
            self._client.loop.add_callback(poll.cancel)

    async def _catch_up(self) -> None:
        """Returns once every event that the scheduler has had so far has been heard."""
        serial = next(self._serial)
        heard = self._echoes[serial] = asyncio.Event()
        async with asyncio.timeout(PATIENCE_SECONDS):
            while not heard.is_set():  # The first may overtake the subscription.
                await self._client.scheduler.log_event(topic=self._session, msg={"echo": serial})
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(heard.wait(), 0.1)

    def _hear(self, event: tuple[float, dict[str, Any]]) -> None:
        message = event[1]
        if "echo" in message:
            if heard := self._echoes.pop(message["echo"], None):
                heard.set()
        elif "name" in message:
            member = Member(message["worker"], message["name"], message.get("refusal"), message.get("stream"))
            if earlier := self._by_address.get(member.address):
                earlier.missed_since = earlier.missed_since or time.monotonic()
            self.members.append(member)
            self._by_address[member.address] = member
            self._take(member, message)
            self._welcome(member)
        elif leaving := self._by_address.get(message["worker"]):
            self._take(leaving, message)

    def _welcome(self, member: Member) -> None:
        if self._recorder and member.refusal:
            self._recorder.report_problem(
                f"{member.label} joined later, and was not profiled: {member.refusal}"
            )
        elif self._recorder and member.is_capturing:
            # In a context of its own, or it would be work of the run in which the session began.
            self._polls = [poll for poll in self._polls if not poll.done()]
            self._polls.append(asyncio.create_task(self._poll(member), context=contextvars.Context()))

    def _take(self, member: Member, message: dict[str, Any]) -> None:
        """An answer and a farewell may cross, and hold the same writes."""
        if writes := message.get("writes", ())[max(0, member.received - message.get("first", 0)) :]:
            member.received += len(writes)
            self._store(b"".join(writes).removeprefix(file_header()))
        member.ended |= message.get("ended", False)
        member.failure = member.failure or message.get("failure")

    def _store(self, chunks: bytes) -> None:
        try:
            self._write(chunks)
        except OSError as error:
            if self._recorder:
                self._recorder.fail(f"the workers' records could not be written: {error.strerror}")

    async def _poll(self, member: Member) -> None:
        while member.is_capturing and member.missed_since is None and self._client.status != "closed":
            await asyncio.sleep(self._interval)
            await self._measure(member)
            await self._ask(member, "fetch")

    async def _measure(self, member: Member) -> None:
        while member.round_trips < _FIRST_ROUND_TRIPS and await self._ask(member, "time"):
            pass

    async def _finish_with(self, member: Member, verb: str) -> bool:
        await self._measure(member)
        return await self._ask(member, verb)

    async def _ask(self, member: Member, verb: str) -> bool:
        """Whether it answered."""
        if not member.is_capturing or member.missed_since is not None:
            return False
        scheduler, workers = self._client.scheduler, [member.address]
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                # The scheduler would keep trying to reach a worker that it has already lost.
                if await scheduler.ncores(workers=workers):
                    question = {"op": self._session, "verb": verb, "received": member.received}
                    sent = time.monotonic_ns()
                    answers = await scheduler.broadcast(msg=question, workers=workers, on_error="ignore")
                    if answer := answers.get(member.address):
                        self._bound_clock(member, sent, answer["time"], time.monotonic_ns())
                        self._take(member, answer)
                        return True
                if not await scheduler.ncores(workers=workers):
                    member.missed_since = time.monotonic()
        except Exception:  # Whatever went wrong, the worker keeps its chunks for the next question.
            pass
        return False

    def _bound_clock(self, member: Member, sent: int, theirs: int, back: int) -> None:
        """The worker read its clock between `sent` and `back`. Only a reading that adds something is written."""
        member.round_trips += 1
        low, high = theirs - back, theirs - sent
        known_low, known_high = member.bounds or (low - 1, high + 1)
        if (low > known_low or high < known_high) and self._recorder and member.stream:
            member.bounds = max(low, known_low), min(high, known_high)
            self._recorder.write(ClockOffset(member.stream, back, (low + high) // 2, (high - low) // 2 + 1))


def _may_yet_say_farewell(member: Member) -> bool:
    since = member.missed_since
    return member.is_capturing and since is not None and time.monotonic() - since < _FAREWELL_SECONDS
