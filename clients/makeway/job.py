"""Follows one job: its placement, its preemption and its end."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from makeway.errors import JobEnded
from makeway.operations import Operations
from makeway.options import AskOptions, build_ask
from makeway.waiting import Deadline
from makeway_protocol import events
from makeway_protocol.errors import Gap, MakewayError, Unavailable
from makeway_protocol.requests import Ask
from makeway_protocol.results import AllocationInfo, Done, JobInfo

DEFAULT_LEASE = 60.0

_ENDED = ("finished", "failed", "cancelled")
_IMPOSED = ("preempted", "cancelled", "node_lost", "timed_out")


class Interruption(NamedTuple):
    """Word that a job must leave its room, or has lost it."""

    reason: str
    """A preemption rule such as priority or reclaim, or else drain, time_limit, cancelled, node_lost..."""
    by: str | None
    """The job that takes the room, where there is one."""
    deadline: float
    """When the room is taken, as `time.time()` on the daemon's machine."""
    allocations: list[int]


class AsyncJob:
    """A job inside its `with` block. One thread or task at a time may wait on it."""

    def __init__(self, operations: Operations, info: JobInfo) -> None:
        self.name = info.job
        self.info = info
        """The job as it was when last waited for."""
        self._operations = operations
        self._stream = operations.events(job=info.job, after=info.seq)
        self._interruption = _current_interruption(info)
        self._requeued = False

    @classmethod
    async def submit(cls, client: Operations, job: str | Ask, options: AskOptions) -> "AsyncJob":
        ask = build_ask(Ask, job, options)
        if ask.lease is None and "lease" not in options:
            ask.lease = DEFAULT_LEASE
        await client.call(ask, Done)
        return await cls.attach(client, ask.job, client.partition if ask.partition == "default" else ask.partition)

    @classmethod
    async def attach(cls, client: Operations, job: str, partition: str) -> "AsyncJob":
        operations = client.sibling(partition)
        try:
            followed = cls(operations, await operations.get_job(job))
            with suppress(Unavailable, Gap):  # the first read deals with either
                await followed._stream.open()
            return followed
        except BaseException:
            operations.close()
            raise

    async def wait_placed(self, timeout: float | None = None, *, at_least: int | None = None) -> list[AllocationInfo]:
        """The running allocations, once there are `at_least` (by default a gang's minimum, or else all instances).

        Raises TimeoutError, or JobEnded if the job ends first.
        """
        self._requeued = False

        def is_placed(info: JobInfo) -> bool:
            wanted = at_least or info.spec.min_available or info.instances - info.failed
            return info.state in _ENDED or (info.running > 0 and info.running + info.finished >= wanted)

        info = await self._wait_until(is_placed, timeout, "been placed")
        if info.state in _ENDED:
            raise JobEnded(f"job {self.name!r} has ended as {info.state}{f': {info.reason}' if info.reason else ''}")
        return [allocation for allocation in info.allocations if allocation.deadline is None]

    async def wait_preempted(self, timeout: float | None = None) -> Interruption | None:
        """Word that the job must leave, or None after `timeout`. The word stands until `wait_placed` or `requeue`."""
        deadline = Deadline(timeout)
        while self._interruption is None:
            if not await self._listen(deadline) and not deadline.left:
                break
        return self._interruption

    async def preempted(self) -> bool:
        """Whether the job has been told to leave. It does not wait, and is cheap enough for an inner loop."""
        return await self.wait_preempted(0) is not None

    async def wait_ended(self, timeout: float | None = None) -> JobInfo:
        """The job, once it has finished, failed or been cancelled. Raises TimeoutError."""
        return await self._wait_until(lambda info: info.state in _ENDED, timeout, "ended")

    async def requeue(self) -> None:
        """Gives the room back and waits in line again. Leaving the block now leaves the job in line."""
        await self._operations.release(self.name, requeue=True)
        self._requeued = True
        await self._refresh()

    async def leave(self, error: BaseException | None) -> None:
        """Ends the job as its block ends. A failure to do so does not hide the block's own `error`."""
        failed = error is not None and not (isinstance(error, SystemExit) and not error.code)
        try:
            if not self._requeued:
                await self._operations.finish(self.name, failed=failed)
        except MakewayError:
            if not failed:
                raise
        finally:
            self.close()

    def close(self) -> None:
        """Stops following the job, and leaves it as it is."""
        self._operations.close()

    async def _wait_until(self, condition: Callable[[JobInfo], bool], timeout: float | None, what: str) -> JobInfo:
        deadline = Deadline(timeout)
        await self._refresh()
        while not condition(self.info):
            if not deadline.left:
                raise TimeoutError(f"job {self.name!r} has not {what} after {timeout:g}s")
            if await self._listen(deadline):
                await self._refresh()
        return self.info

    async def _refresh(self) -> None:
        self.info = await self._operations.get_job(self.name)
        self._interruption = _current_interruption(self.info)

    async def _listen(self, deadline: Deadline) -> bool:
        """Whether anything has happened since `info`."""
        news: list[events.AnyEvent] = []
        try:
            while not news and (batch := await self._stream.read(deadline.left)):
                news = [event for event in batch if event.seq > self.info.seq]
        except Gap:
            await self._catch_up()
            return True
        if self._stream.exhausted:
            raise MakewayError(f"job {self.name!r} is no longer followed: its block has ended")
        for event in news:
            self._interruption = self._interruption or _interruption_in(event, self.name)
        return bool(news)

    async def _catch_up(self) -> None:
        """The events since the last look are gone, so compare the job now with the job then."""
        before = self.info
        await self._refresh()
        self._stream.close()
        self._stream = self._operations.events(job=self.name, after=self.info.seq)
        if not self._interruption and (lost := _allocation_ids(before) - _allocation_ids(self.info)):
            self._interruption = Interruption("lost", None, 0, sorted(lost))


class Lease:
    """Renews a job's lease on a connection of its own, so that it never waits behind other requests."""

    def __init__(self, job: AsyncJob) -> None:
        lease = job.info.spec.lease
        self.interval = lease / 4 if lease else None
        self._job = job.name
        self._operations = job._operations.sibling(job._operations.partition, self.interval)

    async def renew(self) -> None:
        # The next turn tries again, and the job's owner learns of an end from its events.
        with suppress(MakewayError):
            await self._operations.renew(self._job)

    def close(self) -> None:
        self._operations.close()


def _allocation_ids(info: JobInfo) -> set[int]:
    return {allocation.allocation for allocation in info.allocations}


def _current_interruption(info: JobInfo) -> Interruption | None:
    leaving = {allocation.allocation: allocation for allocation in info.allocations if allocation.deadline is not None}
    if not leaving:
        return Interruption(info.state, None, info.ended or 0, []) if info.state in _ENDED else None
    first = next(iter(leaving.values()))
    by = info.evictions[-1].by_job if info.evictions and info.evictions[-1].reason == first.reason else None
    return Interruption(first.reason or "", by, first.deadline or 0, list(leaving))


def _interruption_in(event: events.AnyEvent, job: str) -> Interruption | None:
    match event:
        case events.Preemption() | events.Notice():
            if victims := [victim for victim in event.victims if victim.job == job]:
                by = event.job if isinstance(event, events.Preemption) else None
                return Interruption(victims[0].reason, by, victims[0].deadline, [one.allocation for one in victims])
        case events.Released() if event.job == job and event.cause in _IMPOSED:
            return Interruption(event.cause, None, event.time, [event.allocation])
        case events.Ended() if event.job == job:
            return Interruption(event.state, None, event.time, [])
    return None
