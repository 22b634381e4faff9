"""A connection's subscription: one filter, followed in one partition or in all."""

import trio

from makeway_daemon.core.access import Caller
from makeway_daemon.service import rpc
from makeway_daemon.service.channel import Channel
from makeway_daemon.service.feed import Feed, Follower
from makeway_daemon.service.filters import filter_of
from makeway_protocol.control import SUBSCRIPTION_ENDED, Subscribe, Subscribed
from makeway_protocol.errors import Forbidden, MakewayError, NotFound, shown


class Subscription:
    _nursery: trio.Nursery

    def __init__(self, request: Subscribe, caller: Caller, feeds: list[Feed], channel: Channel) -> None:
        """Raises if the request is refused. Nothing is sent before `start`."""
        if caller.node is not None and request.node != caller.node:
            raise Forbidden(f"this token may only follow its own node: set node to {shown(caller.node)}")
        self._wanted = filter_of(request)
        self._follows_all = request.partition is None
        self._feeds = feeds
        self._channel = channel
        self._followers: dict[str, Follower] = {}
        self.result = Subscribed(
            after={feed.partition: request.after.get(feed.partition, feed.latest) for feed in feeds},
            latest={feed.partition: feed.latest for feed in feeds},
        )
        for feed in feeds:
            feed.check_cursor(self.result.after[feed.partition])

    def start(self, nursery: trio.Nursery) -> None:
        self._nursery = nursery
        for feed in self._feeds:
            self._follow(feed, self.result.after[feed.partition])

    def partition_added(self, feed: Feed) -> None:
        if self._follows_all:
            self._follow(feed, feed.latest)

    def partition_removed(self, name: str) -> None:
        if name in self._followers and not self._follows_all:
            self.end(NotFound(f"partition {name} was removed", {"partition": name}))
        elif follower := self._followers.pop(name, None):
            follower.stop()

    def stop(self) -> None:
        self._follows_all = False
        while self._followers:
            self._followers.popitem()[1].stop()

    def _follow(self, feed: Feed, after: int) -> None:
        follower = Follower(feed, self._wanted, self._channel, self._nursery, self.end)
        self._followers[feed.partition] = follower
        follower.start(after)

    def end(self, error: MakewayError) -> None:
        if self._followers:
            self._channel.send(rpc.notification(SUBSCRIPTION_ENDED, error.to_wire()))
        self.stop()
