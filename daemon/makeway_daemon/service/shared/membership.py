"""This daemon among the others: its lease, and the partitions that it takes, keeps and gives up."""

import contextlib
import socket
from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

import trio
from loguru import logger

from makeway_daemon.service.partition import Partition
from makeway_daemon.service.shared.spreading import plan_leaders
from makeway_daemon.store.etcd_roster import Member, Roster, View
from makeway_daemon.store.interface import StoreError
from makeway_protocol.errors import NotLeader, Unavailable

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_RENEWALS_PER_LEASE = 6


class Membership:
    """It only decides who should write. That nobody else can is up to the journal's fence."""

    def __init__(self, roster: Roster, address: str) -> None:
        self.view = View()
        self.lease = 0
        self._roster = roster
        self._host = socket.gethostname()
        self._address = address
        self._announced: Member | None = None
        # Its own, so that no crowd of sign-ins can hold up a renewal.
        self._threads = trio.CapacityLimiter(4)

    async def ask(self, function: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        return await trio.to_thread.run_sync(function, *arguments, limiter=self._threads, abandon_on_cancel=True)

    async def look(self) -> View:
        self.view = await self.ask(self._roster.view)
        return self.view

    async def dismiss_predecessor(self) -> None:
        """Whoever had this address on this machine is dead, so there is no need to wait for its lease."""
        for lease, member in (await self.look()).members.items():
            if (member.host, member.address) == (self._host, self._address):
                await self._revoke(lease)

    async def keep_lease(self, seconds: float) -> None:
        while True:
            await trio.sleep(seconds / _RENEWALS_PER_LEASE)
            if self.lease:
                with contextlib.suppress(StoreError):  # `look` meets the same trouble, and reports it
                    await self.ask(self._roster.renew, self.lease)

    async def leave(self) -> None:
        if self.lease:
            await self._revoke(self.lease)

    async def take_part(self, partitions: dict[str, Partition], config_revision: int) -> None:
        """Acts on the last `look`."""
        view = self.view
        for partition in partitions.values():
            if partition.term is not None and (reason := self._reason_to_stop_leading(partition)):
                logger.bind(partition=partition.name, reason=reason).warning("no longer leading")
                partition.depose()
        for name, seat in view.leaders.items():
            if seat.lease == self.lease and (name not in partitions or partitions[name].term is None):
                await self.ask(self._roster.resign, name, seat.term)
        await self._announce(partitions, config_revision)
        for name, lease in plan_leaders(view, partitions).items():
            partition = partitions[name]
            if lease != self.lease and partition.term is not None and partition.ready:
                logger.bind(partition=name, to=view.members[lease].address).info("handing over")
                partition.hand_over()
            elif lease == self.lease and name not in view.leaders and partition.ready:
                term = await self.ask(self._roster.elect, self.lease, name, config_revision)
                if term is not None and partition.ready:
                    logger.bind(partition=name, term=term, seq=partition.feed.latest).info("leading")
                    partition.lead(term)
        for name, partition in partitions.items():
            if partition.term is None:
                partition.refusal = self._refusal(name)

    def leader_of(self, partition: str) -> Member | None:
        seat = self.view.leaders.get(partition)
        return None if seat is None else self.view.members.get(seat.lease)

    def _reason_to_stop_leading(self, partition: Partition) -> str | None:
        if self.view.leaders.get(partition.name) != (self.lease, partition.term):
            return "the lease ran out, or a reload took over"
        others = (member for lease, member in self.view.members.items() if lease != self.lease)
        if partition.stuck and any(partition.name in member.ready for member in others):
            return "its worker is stuck"
        return None

    def _refusal(self, partition: str) -> Unavailable:
        leader = self.leader_of(partition)
        if leader is None or self.view.leaders[partition].lease == self.lease:
            return Unavailable(f"partition {partition} is between leaders", {"partition": partition})
        message = f"partition {partition} is led by {leader.address} on {leader.host}"
        return NotLeader(message, {"partition": partition, "leader": leader.address})

    async def _announce(self, partitions: dict[str, Partition], config_revision: int) -> None:
        if self.lease not in self.view.members:
            self.lease, self._announced = await self.ask(self._roster.grant), None
        ready = tuple(name for name, partition in partitions.items() if partition.ready)
        if (member := Member(self._host, self._address, config_revision, ready)) != self._announced:
            self._announced = None
            await self.ask(self._roster.announce, self.lease, member)
            self._announced = member

    async def _revoke(self, lease: int) -> None:
        with contextlib.suppress(StoreError):  # it will run out, or has
            await self.ask(self._roster.revoke, lease)
