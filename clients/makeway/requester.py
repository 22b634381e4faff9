"""Sends requests until they are answered, through restarts of the daemon, without any acting twice."""

import os
from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from makeway.connection import Connection
from makeway.router import Router
from makeway.waiting import Deadline, pause_after
from makeway.wire import Reply, encode_request
from makeway_protocol import requests as messages
from makeway_protocol.control import Control
from makeway_protocol.errors import MakewayError, NotLeader, Unavailable, from_wire

R = TypeVar("R")
AnyRequest = messages.Request | Control

# put_node is among them since a repeat would undo a later remove_node from the same pipeline.
_NOT_IDEMPOTENT = (
    messages.Release,
    messages.Cancel,
    messages.Finish,
    messages.SetPriority,
    messages.PutNode,
    messages.RemoveNode,
    messages.DrainNode,
)


class Requester:
    """Threads or tasks may share one: they take turns."""

    def __init__(self, router: Router, timeout: float) -> None:
        self._router = router
        self._timeout = timeout
        self._connections: dict[str | None, Connection] = {}
        self._turn = router.waits.lock()

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    async def call(self, request: AnyRequest, kind: type[R]) -> R:
        [outcome] = await self.call_all([request], kind)
        if isinstance(outcome, MakewayError):
            raise outcome
        return outcome

    async def call_all(self, requests: Iterable[AnyRequest], kind: type[R]) -> list[R | MakewayError]:
        by_partition: dict[str | None, dict[int, bytes]] = {}
        for number, request in enumerate(requests):
            by_partition.setdefault(request.partition, {})[number] = encode_request(number, _safe_to_repeat(request))
        replies: dict[int, Reply] = {}
        async with self._turn:
            for partition, encoded in by_partition.items():
                await self._deliver(partition, encoded, replies)
        return [replies[number].outcome(kind) for number in range(len(replies))]

    async def _deliver(self, partition: str | None, encoded: dict[int, bytes], replies: dict[int, Reply]) -> None:
        failures, patience = 0, Deadline(self._timeout)
        while True:
            answered = len(replies)
            try:
                return await self._attempt(partition, encoded, replies)
            except Unavailable:
                if len(replies) > answered:
                    failures, patience = 0, Deadline(self._timeout)
                if not self._router.reached or not patience.left:
                    raise
            await self._router.waits.sleep(min(pause_after(failures), patience.left))
            failures += 1

    async def _attempt(self, partition: str | None, encoded: dict[int, bytes], replies: dict[int, Reply]) -> None:
        # Taken out while in use: after a failure or a cancellation, stray replies must not meet the next request.
        connection = self._connections.pop(partition, None) or await self._router.connect(partition)
        arrived: dict[int, Reply] = {}
        try:
            unanswered = [data for number, data in encoded.items() if number not in replies]
            await connection.exchange(unanswered, arrived, self._timeout)
            if error := next((reply.error for reply in arrived.values() if _is_postponed(reply)), None):
                raise from_wire(*error)
        except BaseException as failure:
            self._router.discard(connection, partition, failure)
            raise
        finally:
            replies.update((number, reply) for number, reply in arrived.items() if not _is_postponed(reply))
        connection.notifications.clear()
        self._connections[partition] = connection


def _is_postponed(reply: Reply) -> bool:
    return reply.error is not None and reply.error[0] in (Unavailable.code, NotLeader.code)


def _safe_to_repeat(request: AnyRequest) -> AnyRequest:
    needs_id = request.must_be_new if type(request) is messages.Ask else isinstance(request, _NOT_IDEMPOTENT)
    if needs_id and isinstance(request, messages.Request) and request.request_id is None:
        return replace(request, request_id=os.urandom(12).hex())
    return request
