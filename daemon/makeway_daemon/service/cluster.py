"""The partitions and the config in force. This is all that a connection, or a task within the daemon, talks to."""

import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from importlib.metadata import version
from typing import TypeVar

import trio
from loguru import logger

from makeway_daemon.config import Config, difference, load_config
from makeway_daemon.core.access import Caller
from makeway_daemon.service import logs
from makeway_daemon.service.channel import Channel
from makeway_daemon.service.listeners import tls_context
from makeway_daemon.service.partition import Partition
from makeway_daemon.service.relay import Relay
from makeway_daemon.service.sign_ins import SignIns
from makeway_daemon.service.subscription import Subscription
from makeway_daemon.store.interface import Store
from makeway_protocol.control import Identity, PartitionStatus, Reloaded, Status, Subscribe
from makeway_protocol.errors import Conflict, MakewayError, NotFound, shown, suggestion
from makeway_protocol.requests import GetMetrics, Request
from makeway_protocol.results import Forecast, MetricsResult

T = TypeVar("T")

_NEED_A_RESTART = ("listen", "http", "state_dir", "store")
_STATUS_PATIENCE = 5


class Cluster:
    def __init__(self, config: Config, path: str | None, store: Store, nursery: trio.Nursery) -> None:
        self.config = config
        self.store = store
        self.tls = tls_context(config.daemon)
        self.partitions: dict[str, Partition] = {}
        self.subscriptions: set[Subscription] = set()
        self.sign_ins = SignIns()
        self.relay = Relay()
        self._path = path
        self._nursery = nursery
        self._changing = trio.Lock()
        self._started = time.monotonic()
        self._version = version("makeway")

    def partition(self, name: str) -> Partition:
        if (partition := self.partitions.get(name)) is None:
            hint = suggestion(name, self.partitions) or f"; there is {', '.join(self.partitions)}"
            raise NotFound(f"no partition {shown(name)}{hint}", {"field": "partition"})
        return partition

    async def call(self, request: Request, caller: Caller, result: type[T]) -> T:
        """As in `call(ListJobs(limit=50), caller, JobList)`. With `msgspec.Raw` the result stays encoded."""
        return await self.partition(request.partition).call(request, caller, result)

    def subscribe(self, request: Subscribe, caller: Caller, channel: Channel) -> Subscription:
        """The caller starts it, and later hands it to `unsubscribe`."""
        # A cursor may name a partition that has since been removed, but one that names no other is a mistake.
        if request.after and self.partitions.keys().isdisjoint(request.after):
            self.partition(next(iter(request.after)))
        feeds = [partition.feed for partition in self._chosen(request.partition)]
        self.subscriptions.add(subscription := Subscription(request, caller, feeds, channel))
        return subscription

    def unsubscribe(self, subscription: Subscription) -> None:
        subscription.stop()
        self.subscriptions.discard(subscription)

    async def status(self, caller: Caller, only: str | None = None) -> Status:
        async def describe(partition: Partition) -> PartitionStatus:
            summary = None
            with trio.move_on_after(_STATUS_PATIENCE), contextlib.suppress(MakewayError):
                if partition.healthy:
                    summary = (await partition.call(GetMetrics(), caller, MetricsResult)).summary
            feed, settings = partition.feed, self.config.partitions.get(partition.name)
            table = settings.table if settings else {}
            return PartitionStatus(partition.name, partition.healthy, feed.latest, feed.oldest, summary, table)

        partitions = await for_each(self._chosen(only), describe)
        you = Identity(caller.user, caller.admin, caller.node)
        return Status(self._version, time.monotonic() - self._started, self._path, you, partitions)

    async def start(self) -> None:
        """Recovers every partition. If one refuses the config, the store is left as it was."""
        await self._change(self.config, self.store.partitions())

    async def stop(self) -> None:
        await for_each(list(self.partitions.values()), Partition.stop)

    async def reload(self, by: str, dry_run: bool = False) -> Reloaded:
        async with self._changing:
            try:
                config = await self._load()
                for key in _NEED_A_RESTART:
                    if getattr(config.daemon, key) != getattr(self.config.daemon, key):
                        message = f"daemon.{key} has changed, which takes a restart; nothing was reloaded"
                        raise Conflict(message, {"field": f"daemon.{key}"})
                tls, changes = tls_context(config.daemon), difference(self.config, config)
                if dry_run:
                    return Reloaded(changes, await self._rehearse(config))
                with trio.CancelScope(shield=True):
                    await self._change(config, [])
            except MakewayError as error:
                if not dry_run:
                    logger.bind(by=by, problem=error.message).error("the config was not reloaded")
                raise
            self.tls = tls
            logs.set_up(config.daemon.log_format)
            logger.bind(by=by, changes=len(changes)).info("reloaded the config")
            return Reloaded(changes, [])

    async def catch_up(self, only: str | None) -> None:
        """Returns when the feeds have all that another daemon may have stored."""

    async def _load(self) -> Config:
        return await trio.to_thread.run_sync(load_config, self._path)

    async def _publish(self, config: Config) -> None:
        """Tells other daemons of a config that has passed its checks. It may still refuse."""

    def _chosen(self, name: str | None) -> list[Partition]:
        return list(self.partitions.values()) if name is None else [self.partition(name)]

    async def _rehearse(self, config: Config) -> list[Forecast]:
        forecasts = await for_each(self._chosen(None), lambda partition: check_config(partition, config, rehearse=True))
        return [forecast for some in forecasts for forecast in some]

    async def _change(self, config: Config, stored: list[str]) -> None:
        """Every partition agrees before any of them changes."""
        running = self._chosen(None)
        async with self._starting([*config.partitions, *stored]) as new:
            await for_each(new, lambda partition: check_config(partition, config))
            with contextlib.ExitStack() as stack:
                for partition in running:
                    stack.enter_context(partition.holding_calls())
                await for_each(running, lambda partition: check_config(partition, config))
                await self._publish(config)
                await self._adopt(config, {partition.name: partition for partition in running + new})

    @contextlib.asynccontextmanager
    async def _starting(self, names: list[str]) -> AsyncIterator[list[Partition]]:
        """Starts those that are not running, and stops them again unless they are adopted."""
        lacking = [name for name in dict.fromkeys(names) if name not in self.partitions]
        new = [Partition(name, self.store, self.config.daemon) for name in lacking]
        try:
            for partition in new:
                await self._nursery.start(partition.supervise)
            yield new
        finally:
            with trio.CancelScope(shield=True):
                await for_each([one for one in new if one.name not in self.partitions], Partition.stop)

    async def _adopt(self, config: Config, partitions: dict[str, Partition]) -> None:
        async def apply(partition: Partition) -> None:
            if partition.name not in config.partitions:
                return await partition.stop()
            try:
                await partition.configure(config.partitions[partition.name].table, config.daemon)
            except MakewayError:
                # A reload cannot be taken back now; the partition will be restarted with the new config.
                if not before:
                    raise

        before, self.config = self.partitions, config
        self.partitions = {name: partitions[name] for name in config.partitions}
        for subscription in self.subscriptions:
            for name in before.keys() - self.partitions.keys():
                subscription.partition_removed(name)
            for name in self.partitions.keys() - before.keys():
                subscription.partition_added(partitions[name].feed)
        await for_each(list(partitions.values()), apply)


async def check_config(partition: Partition, config: Config, rehearse: bool = False) -> list[Forecast]:
    settings = config.partitions.get(partition.name)
    return await partition.check(None if settings is None else settings.table, rehearse)


async def for_each(partitions: list[Partition], action: Callable[[Partition], Awaitable[T]]) -> list[T]:
    """All at once. Waits for every one, and then raises the first refusal, if any."""
    outcomes: dict[str, T | MakewayError] = {}

    async def run(partition: Partition) -> None:
        try:
            outcomes[partition.name] = await action(partition)
        except MakewayError as error:
            outcomes[partition.name] = error

    async with trio.open_nursery() as nursery:
        for partition in partitions:
            nursery.start_soon(run, partition)
    results = []
    for partition in partitions:
        if isinstance(outcome := outcomes[partition.name], MakewayError):
            raise outcome
        results.append(outcome)
    return results
