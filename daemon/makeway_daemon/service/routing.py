"""Sends a connection's requests on to their partitions, in parcels and still encoded, and relays the replies."""

from functools import partial
from typing import Literal

import msgspec
import trio
from msgspec import Struct

from makeway_daemon.core.access import Caller
from makeway_daemon.service import rpc
from makeway_daemon.service.channel import Channel, Signal
from makeway_daemon.service.cluster import Cluster
from makeway_protocol.errors import MakewayError, NotFound
from makeway_protocol.requests import METHODS

# A parcel is full at this weight. A read can have a long reply, so few go at a time, and a plan or listing goes alone.
PARCEL = 256
_READ = 16
WEIGHTS = (
    dict.fromkeys(METHODS, 1)
    | dict.fromkeys(rpc.READS, _READ)
    | dict.fromkeys(("plan", "list_jobs", "list_nodes"), PARCEL)
)
# Past either of these the connection is not read, which holds the client back.
_BYTES_IN_FLIGHT = 2**17
_UNREAD_BYTES = 8 * 2**20
_PARCEL_OVERHEAD = 512


class _Destination(Struct, gc=False):
    partition: str = "default"


class Head(Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    """All that the front reads of a request."""

    kind: Literal[0]
    id: int
    method: str
    params: tuple[_Destination]


peek = msgspec.msgpack.Decoder(Head).decode
read_envelope = msgspec.msgpack.Decoder(rpc.Envelope).decode


class Router:
    def __init__(self, cluster: Cluster, channel: Channel) -> None:
        self._cluster = cluster
        self._channel = channel
        self._parcels: dict[str, list[bytes]] = {}
        self._weight = 0
        self._has_reads = False
        self.in_flight = 0
        self._signal = Signal()

    def add(self, partition: str, message: bytes, weight: int) -> bool:
        """True if it is time to `flush`."""
        if (parcel := self._parcels.get(partition)) is None:
            parcel = self._parcels[partition] = []
        parcel.append(message)
        if weight > 1:
            self._has_reads = True
        self._weight += weight
        return self._weight >= PARCEL

    async def flush(self, caller: Caller, wait: bool = False) -> None:
        """Returns when more may be added; with `wait`, when everything so far is answered."""
        parcels, wait = self._parcels, wait or self._has_reads
        self._parcels, self._weight, self._has_reads = {}, 0, False
        for name, requests in parcels.items():
            size = sum(map(len, requests)) + _PARCEL_OVERHEAD
            self.in_flight += size
            on_answer = partial(self._relay, requests, size)
            try:
                self._cluster.partition(name).submit(caller, requests, on_answer)
            except NotFound as error:
                on_answer(error)
                await trio.lowlevel.checkpoint()
        if self.in_flight > (most := 0 if wait else _BYTES_IN_FLIGHT):
            await self._signal.until(lambda: self.in_flight <= most)
        if self._channel.backlog > _UNREAD_BYTES:
            await self._channel.drained(_UNREAD_BYTES)

    async def answered(self) -> None:
        await self._signal.until(lambda: not self.in_flight)

    def _relay(self, requests: list[bytes], size: int, answer: bytes | MakewayError) -> None:
        if isinstance(answer, MakewayError):
            answer = b"".join([rpc.refusal(rpc.id_of(request), answer) for request in requests])
        self._channel.send(answer)
        self.in_flight -= size
        self._signal.changed()
