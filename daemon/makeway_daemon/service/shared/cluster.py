"""The partitions and the config in force, when other daemons share them."""

import contextlib
import socket

import trio
from loguru import logger

from makeway_daemon.config import Config, difference
from makeway_daemon.core.access import Caller
from makeway_daemon.service.cluster import Cluster, check_config, for_each
from makeway_daemon.service.partition import Partition
from makeway_daemon.service.shared.membership import Membership
from makeway_daemon.service.shared.shared_config import combined, could_refuse, shared_part, within_quota
from makeway_daemon.store.etcd_store import EtcdStore
from makeway_daemon.store.interface import Store, StoreError
from makeway_daemon.store.sqlite_store import SqliteStore
from makeway_protocol.addresses import Address
from makeway_protocol.control import DaemonStatus, Reloaded, Status
from makeway_protocol.errors import MakewayError, Unavailable

_LOOK_INTERVAL = 0.15
_COMPACTION_INTERVAL = 10.0
_PATIENCE = 5.0


class SharedCluster(Cluster):
    def __init__(
        self, config: Config, path: str | None, store: Store, nursery: trio.Nursery, listening: list[Address]
    ) -> None:
        assert isinstance(store, EtcdStore)
        super().__init__(within_quota(config), path, store, nursery)
        self._settings = store.etcd.settings
        self._roster = store.roster
        self._membership = Membership(store.roster, self._settings.advertise or _best_address(listening))
        self._config_revision = 0
        self._outage: Unavailable | None = None
        self._looking, self._background = trio.CancelScope(), trio.CancelScope()

    async def start(self) -> None:
        """The file's quotas count only in a store that has none yet."""
        from_file = self.config
        await self._membership.dismiss_predecessor()
        if not self._membership.view.config_revision:
            await self._membership.ask(self._refuse_to_abandon_state_dir)
            with contextlib.suppress(_Overtaken):
                await super().start()
        await self._follow_config()
        if ignored := difference(self.config, from_file):
            logger.bind(changes="; ".join(ignored[:10])).warning(
                "the config in force, from the store, differs from the file; `makeway reload` would apply the file"
            )
        await self._nursery.start(self._run)
        with trio.move_on_after(_PATIENCE):
            while not all(map(self._is_served, self.partitions.values())):
                await trio.sleep(_LOOK_INTERVAL / 4)

    async def stop(self) -> None:
        self._looking.cancel()
        await super().stop()
        self._background.cancel()
        with trio.move_on_after(1):
            await self._membership.leave()

    async def reload(self, by: str, dry_run: bool = False) -> Reloaded:
        """Returns when the other daemons have the config too, or have had their time."""
        if self._outage is not None:
            raise Unavailable(self._outage.message)
        result = await super().reload(by, dry_run)
        with trio.move_on_after(_PATIENCE):
            while any(one.config_revision < self._config_revision for one in self._membership.view.members.values()):
                await trio.sleep(_LOOK_INTERVAL / 4)
        return result

    async def catch_up(self, only: str | None) -> None:
        if self._outage is not None:
            raise Unavailable(self._outage.message)
        await for_each(self._chosen(only), Partition.catch_up)

    async def status(self, caller: Caller, only: str | None = None) -> Status:
        status, view = await super().status(caller, only), self._membership.view
        status.store, status.store_problem = str(self.store), self._outage.message if self._outage else None
        for lease, member in view.members.items() if self._outage is None else ():
            leads = [name for name, seat in view.leaders.items() if seat.lease == lease]
            standing_by = [name for name in member.ready if name not in leads]
            is_this = lease == self._membership.lease
            status.daemons.append(DaemonStatus(member.address, member.host, leads, standing_by, is_this))
        for partition in status.partitions:
            leader = None if self._outage else self._membership.leader_of(partition.partition)
            partition.leader = leader.address if leader else None
        return status

    def _refuse_to_abandon_state_dir(self) -> None:
        local = SqliteStore(self.config.daemon.state_dir)
        if local.partitions() and not local.retired() and not self.store.partitions():
            raise StoreError(
                f"{self.store} is empty, and {local} holds a store: "
                "run `makeway move-store --to etcd`, or to start afresh set another daemon.state_dir"
            )

    def _is_served(self, partition: Partition) -> bool:
        return partition.healthy and self._membership.leader_of(partition.name) is not None

    async def _run(self, task_status: trio.TaskStatus[None]) -> None:
        with self._background:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._membership.keep_lease, self._settings.lease)
                nursery.start_soon(self._keep_looking)
                if self._settings.compact:
                    nursery.start_soon(self._keep_compacting)
                task_status.started()

    async def _keep_looking(self) -> None:
        with self._looking:
            while True:
                async with self._changing:
                    await self._look()
                await trio.sleep(_LOOK_INTERVAL)

    async def _look(self) -> None:
        try:
            await self._follow_config()
            await self._membership.take_part(self.partitions, self._config_revision)
        except MakewayError as error:
            self._suspend(Unavailable(error.message))
        else:
            if self._outage is not None:
                logger.info("the store answers again")
            self._outage = None

    def _suspend(self, outage: Unavailable) -> None:
        """Leaders start afresh afterwards, so the time counts towards no lease or node_timeout."""
        if self._outage is None:
            logger.bind(problem=outage.message).error("requests are refused until the store answers")
        self._outage = outage
        for partition in self.partitions.values():
            partition.depose(outage)
        for subscription in list(self.subscriptions):
            subscription.end(outage)  # another daemon may be better off

    async def _keep_compacting(self) -> None:
        while True:
            await trio.sleep(1)
            view = self._membership.view
            if self._outage is None and self._membership.lease == min(view.members, default=None):
                try:
                    await self._membership.ask(self._roster.compact, view.revision)
                except StoreError as error:
                    logger.bind(problem=error.message).warning("cannot compact etcd's history")
                await trio.sleep(_COMPACTION_INTERVAL)

    async def _follow_config(self) -> None:
        if (await self._membership.look()).config_revision == self._config_revision:
            return
        shared, revision = await self._membership.ask(self._roster.config)
        config = combined(self.config, shared)
        async with self._starting(list(config.partitions)) as new:
            await for_each(new, Partition.recovered)
            await self._adopt(config, self.partitions | {partition.name: partition for partition in new})
        if self._config_revision:
            logger.bind(revision=revision).info("took a new config from the store")
        self._config_revision = revision

    async def _load(self) -> Config:
        await self._follow_config()
        config = await super()._load()
        return config if config.daemon.store is None else within_quota(config)

    async def _publish(self, config: Config) -> None:
        """A partition that could refuse is taken from its leader, so that no job gets in after the last check."""
        terms, membership = {}, self._membership
        for name, partition in self.partitions.items():
            if could_refuse(self.config.partitions[name], config.partitions.get(name)):
                terms[name] = partition.term or await membership.ask(self._roster.seize, membership.lease, name)
                await check_config(partition, config)
        revision = await membership.ask(self._roster.publish, shared_part(config), self._config_revision, terms)
        if revision is None:
            raise _Overtaken("another daemon reloaded or took over at the same moment; nothing was reloaded")
        self._config_revision = revision


class _Overtaken(Unavailable):
    pass


def _best_address(listening: list[Address]) -> str:
    """The one that can be reached from furthest away."""
    address = min(listening, key=lambda one: ("tls", "tcp", "unix").index(one.scheme))
    return str(address._replace(location=socket.getfqdn()) if address.location in ("0.0.0.0", "::") else address)
