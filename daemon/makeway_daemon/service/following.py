"""Events for a task within the daemon, with the filters, replay and back-pressure that a client gets."""

import contextlib
import socket
from collections.abc import AsyncIterator
from typing import Any

import msgpack
import trio

from makeway_daemon.core.access import Caller
from makeway_daemon.service.channel import Channel
from makeway_daemon.service.cluster import Cluster
from makeway_protocol.control import Subscribe, Subscribed


class Following:
    """Iterates over notifications as `(method, params)`: `events`, `cursor` and `subscription_ended`."""

    def __init__(self, subscribed: Subscribed, channel: Channel) -> None:
        self.subscribed = subscribed
        self._channel = channel
        self._unpacker = msgpack.Unpacker(max_buffer_size=2**30)

    def __aiter__(self) -> "Following":
        return self

    async def __anext__(self) -> tuple[str, Any]:
        while (notification := next(self._unpacker, None)) is None:
            self._unpacker.feed(await self._channel.receive())
        return notification[1], notification[2]


@contextlib.asynccontextmanager
async def follow(cluster: Cluster, request: Subscribe, caller: Caller) -> AsyncIterator[Following]:
    """A refusal is raised as it is; what the block raises comes out in an ExceptionGroup, as from any nursery."""
    near, far = socket.socketpair()
    with near, far:
        sender = Channel(far)
        subscription = cluster.subscribe(request, caller, sender)
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(sender.write_backlog)
                subscription.start(nursery)
                try:
                    yield Following(subscription.result, Channel(near))
                finally:
                    subscription.stop()
                    nursery.cancel_scope.cancel()
        finally:
            cluster.unsubscribe(subscription)
