"""A partition's events on their way to subscribers.

A follower is live, and is handed each batch as it is committed, or it is a cursor that catches up from the store as
fast as its client reads. A slow client turns into the second kind, and so costs neither time nor memory.
"""

from collections.abc import Callable

import trio
from msgspec import Raw

from makeway_daemon.service import rpc
from makeway_daemon.service.channel import Channel
from makeway_daemon.service.filters import Filter, FilterIndex, split_events
from makeway_daemon.service.link import Committed
from makeway_daemon.store.interface import Batch, Store, StoreError
from makeway_protocol.control import CURSOR, EVENTS
from makeway_protocol.errors import Gap, MakewayError

_LIVE_BACKLOG = 2 * 2**20
_CATCH_UP_BYTES = 2**18


class Feed:
    def __init__(self, partition: str, store: Store) -> None:
        self.partition = partition
        self.latest = 0
        self.oldest = 1
        self._store = store
        self._readers = trio.CapacityLimiter(2)
        self._live: dict[Filter, set[Follower]] = {}
        self._index = FilterIndex()

    def check_cursor(self, after: int) -> None:
        if self.oldest - 1 <= after <= self.latest:
            return
        held = f"it holds events from {self.oldest}" if after < self.oldest else f"its last event is {self.latest}"
        raise Gap(
            f"partition {self.partition} cannot continue after event {after}: {held}",
            {"partition": self.partition, "oldest_seq": self.oldest, "latest_seq": self.latest},
        )

    def publish(self, batch: Committed) -> None:
        if batch.first_seq != self.latest + 1:
            # A worker died between a commit and its report.
            for follower in self.followers():
                follower.fall_behind()
        elif batch.first_seq <= batch.last_seq and self._live:
            if () in self._live:
                self._deliver((), Raw(batch.events))
            for wanted, events in self._index.select(batch.events).items():
                self._deliver(wanted, events)
        self.latest, self.oldest = batch.last_seq, batch.oldest_seq

    def _deliver(self, wanted: Filter, events: object) -> None:
        message = rpc.notification(EVENTS, events)
        for follower in list(self._live[wanted]):
            if follower.channel.backlog > _LIVE_BACKLOG:
                follower.fall_behind()
            else:
                follower.channel.send(message)

    def followers(self) -> list["Follower"]:
        """The live ones."""
        return [follower for group in self._live.values() for follower in group]

    def attach(self, follower: "Follower") -> None:
        if follower.wanted and follower.wanted not in self._live:
            self._index.add(follower.wanted)
        self._live.setdefault(follower.wanted, set()).add(follower)

    def detach(self, follower: "Follower") -> None:
        if follower in (group := self._live.get(follower.wanted, set())):
            group.remove(follower)
            if not group:
                del self._live[follower.wanted]
                if follower.wanted:
                    self._index.remove(follower.wanted)

    async def read(self, after: int) -> list[Batch]:
        """Some published batches, of which the first holds the event that follows `after`."""
        self.check_cursor(after)
        latest = self.latest
        batches = await trio.to_thread.run_sync(
            self._store.read, self.partition, after, _CATCH_UP_BYTES, limiter=self._readers
        )
        if not batches or batches[0].first_seq > after + 1:
            # Trimmed a moment ago, and the worker's report of it is on its way.
            self.oldest = max(self.oldest, batches[0].first_seq if batches else latest + 1)
            self.check_cursor(after)
        return [batch for batch in batches if batch.last_seq <= self.latest]


class Follower:
    """One subscription's place in one feed."""

    def __init__(
        self, feed: Feed, wanted: Filter, channel: Channel, nursery: trio.Nursery, end: Callable[[MakewayError], None]
    ) -> None:
        self.wanted = wanted
        self.channel = channel
        self._feed = feed
        self._nursery = nursery
        self._end = end
        self._told = 0
        self._live = False
        self._catching_up = trio.CancelScope()

    def start(self, after: int) -> None:
        self._told = after
        if after == self._feed.latest:
            self._go_live()
        else:
            self._start_catching_up(after)

    def stop(self) -> None:
        self._live = False
        self._feed.detach(self)
        self._catching_up.cancel()

    def fall_behind(self) -> None:
        self.stop()
        self._start_catching_up(self._feed.latest)

    def tell_cursor(self) -> None:
        if self._live and not self.channel.backlog:
            self._tell(self._feed.latest)

    def _tell(self, seq: int) -> None:
        if self.wanted and seq > self._told:
            self._told = seq
            self.channel.send(rpc.notification(CURSOR, [{self._feed.partition: seq}]))

    def _go_live(self) -> None:
        self._live = True
        self._feed.attach(self)

    def _start_catching_up(self, after: int) -> None:
        self._catching_up = trio.CancelScope()
        self._nursery.start_soon(self._catch_up, after, self._catching_up)

    async def _catch_up(self, after: int, scope: trio.CancelScope) -> None:
        with scope:
            try:
                while after < self._feed.latest and not scope.cancel_called:
                    await self.channel.drained(_CATCH_UP_BYTES)
                    batches = await self._feed.read(after)
                    if not scope.cancel_called:
                        self._send(batches, after)
                        after = batches[-1].last_seq
                        self._tell(after)
            except (Gap, StoreError) as error:
                if not scope.cancel_called:
                    self._end(error)
            if not scope.cancel_called:
                self._go_live()

    def _send(self, batches: list[Batch], after: int) -> None:
        events = [event for batch in batches for event in split_events(batch.events)]
        del events[: after + 1 - batches[0].first_seq]
        if self.wanted:
            (index := FilterIndex()).add(self.wanted)
            events = index.select(rpc.encode(events)).get(self.wanted, [])
        if events:
            self.channel.send(rpc.notification(EVENTS, events))
