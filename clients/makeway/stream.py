"""A subscription that outlives connections: it resumes from its cursor, with no loss and no repeat."""

from collections import deque
from collections.abc import Callable
from typing import Self

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from makeway.connection import Connection
from makeway.router import Router
from makeway.waiting import Deadline, pause_after
from makeway.wire import Notification, decode
from makeway_protocol import control
from makeway_protocol.errors import Unavailable
from makeway_protocol.events import EVENT_TYPES, AnyEvent

_decode_events = msgspec.msgpack.Decoder(list[AnyEvent]).decode


class _Header(Struct):
    seq: int
    partition: str
    type: str


class AsyncEventStream:
    """Events in order. Iterate over it, or `read` them in batches. Raises Gap if some are no longer held."""

    def __init__(self, router: Router, request: control.Subscribe, follow: bool, timeout: float) -> None:
        self.on_connection: Callable[[bool], None] | None = None
        self._router = router
        self._request = request
        self._follow = follow
        self._timeout = timeout
        self._connection: Connection | None = None
        self._received = dict(request.after)
        self._latest: dict[str, int] | None = None
        self._undelivered: deque[AnyEvent] = deque()
        self._closed = False
        self._failures = 0
        self._next_attempt = Deadline(0)
        self._patience = Deadline(None)

    @property
    def cursor(self) -> dict[str, int]:
        """For each partition, the seq up to which all has been delivered or filtered out. Give it as `after`."""
        return self._received | {event.partition: event.seq - 1 for event in reversed(self._undelivered)}

    @property
    def exhausted(self) -> bool:
        if self._closed or self._follow or self._latest is None or self._undelivered:
            return self._closed
        return all(self._received[partition] >= seq for partition, seq in self._latest.items())

    async def open(self) -> None:
        """Subscribes, unless that has been done."""
        failures, patience = 0, Deadline(self._timeout)
        while self._latest is None:
            try:
                await self._subscribe()
            except Unavailable:
                if not self._router.reached or not patience.left:
                    raise
                await self._router.waits.sleep(min(pause_after(failures := failures + 1), patience.left))

    def close(self) -> None:
        self._closed = True
        if self._connection:
            self._connection.close()

    async def read(self, timeout: float | None = None) -> list[AnyEvent]:
        """All events that have come, waiting up to `timeout` for the first. Empty at a timeout, or at the end."""
        await self._fill(Deadline(timeout))
        batch = list(self._undelivered)
        self._undelivered.clear()
        return batch

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AnyEvent:
        if not self._undelivered:
            await self._fill(Deadline(None))
        if not self._undelivered:
            raise StopAsyncIteration
        return self._undelivered.popleft()

    async def _fill(self, deadline: Deadline) -> None:
        await self._router.waits.sleep(0)  # in a long replay, other tasks still get their turn
        if not self._router.reached:
            await self.open()
        while not self._undelivered and not self.exhausted:
            try:
                if await self._receive(deadline):
                    continue  # more may have come already, and taking that is not waiting
            except Unavailable as error:
                self._note_failure(error)
            if not deadline.left:
                return

    async def _receive(self, deadline: Deadline) -> bool:
        """Whether any notification came."""
        if self._connection is None:
            await self._router.waits.sleep(min(self._next_attempt.left, deadline.left))
            if not self._next_attempt.left:
                await self._subscribe()
            return False
        notifications = self._connection.notifications
        if not notifications:
            await self._connection.receive(deadline)
        came = bool(notifications)
        # What came before the end of a subscription is delivered before the error is raised.
        while notifications and not (self._undelivered and notifications[0].method == control.SUBSCRIPTION_ENDED):
            self._take(notifications.popleft())
        return came

    async def _subscribe(self) -> None:
        connection = await self._router.connect(self._request.partition)
        try:
            request = replace(self._request, after=self._received)
            subscribed = await connection.call(request, control.Subscribed, self._timeout)
        except BaseException:
            self._router.discard(connection, self._request.partition)
            raise
        self._connection, self._received = connection, subscribed.after
        if self._latest is None:
            self._latest = subscribed.latest
        elif self.on_connection:
            self.on_connection(True)

    def _note_failure(self, error: Unavailable) -> None:
        if self._closed:
            return
        if self._connection:
            self._disconnect()
            if self.on_connection:
                self.on_connection(False)
        if not self._failures and not self._follow:
            self._patience = Deadline(self._timeout)
        if not self._patience.left:
            raise error
        self._next_attempt = Deadline(pause_after(self._failures))
        self._failures += 1

    def _disconnect(self) -> None:
        if self._connection:
            self._router.discard(self._connection, self._request.partition)
        self._connection = None

    def _take(self, notification: Notification) -> None:
        if notification.method == control.SUBSCRIPTION_ENDED:
            self._disconnect()
            raise notification.as_error()
        self._failures = 0
        if notification.method == control.EVENTS:
            self._take_events(notification.params)
        elif notification.method == control.CURSOR:
            self._received.update(decode(notification.params, list[dict[str, int]])[0])

    def _take_events(self, params: Raw) -> None:
        try:
            events: list[AnyEvent] = _decode_events(params)
            self._received.update({event.partition: event.seq for event in events})
        except msgspec.ValidationError:  # a newer daemon has types that this client does not know
            headers = decode(params, list[_Header])
            items = zip(headers, decode(params, list[Raw]), strict=True)
            known = msgspec.msgpack.encode([raw for header, raw in items if header.type in EVENT_TYPES])
            events = decode(Raw(known), list[AnyEvent])
            self._received.update({header.partition: header.seq for header in headers})
        if not self._follow and self._latest is not None:
            events = [event for event in events if event.seq <= self._latest.get(event.partition, 0)]
            self._received = {name: min(seq, self._latest.get(name, 0)) for name, seq in self._received.items()}
        self._undelivered.extend(events)
