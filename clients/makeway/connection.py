"""One socket to a daemon. It reads while it writes, so no length of pipeline can deadlock."""

import socket
from collections import deque
from collections.abc import Sequence
from typing import TypeVar

from makeway.dialing import would_block
from makeway.errors import Unreachable
from makeway.waiting import Deadline, Waits
from makeway.wire import MessageReader, Notification, Reply, encode_request
from makeway_protocol.addresses import Address
from makeway_protocol.control import CLOSING, PULSE, PULSE_SECONDS, Ping
from makeway_protocol.errors import MakewayError
from makeway_protocol.requests import Message

R = TypeVar("R")

_CHUNK = 256 * 1024
_LONGEST_SILENCE = 3 * PULSE_SECONDS


class Connection:
    """A failure is Unreachable, or the reason that the daemon gave for closing. Then the connection is of no use."""

    def __init__(self, address: Address, sock: socket.socket, waits: Waits) -> None:
        self.address = address
        self.notifications: deque[Notification] = deque()
        self._socket = sock
        self._waits = waits
        self._would_block = would_block(address)
        self._reader = MessageReader()
        self._unsent = bytearray()
        self._farewell: MakewayError | None = None
        self._longest_silence: float | None = None
        self._sign_of_life = Deadline(None)

    def close(self) -> None:
        self._waits.close(self._socket)

    async def call(self, request: Message, kind: type[R], timeout: float) -> R:
        replies: dict[int, Reply] = {}
        await self.exchange([encode_request(0, request)], replies, timeout)
        outcome = replies[0].outcome(kind)
        if isinstance(outcome, MakewayError):
            raise outcome
        return outcome

    async def ping(self, partition: str | None) -> None:
        """Raises unless the daemon serves the partition. From now on, a daemon that freezes is soon given up."""
        self._longest_silence = _LONGEST_SILENCE
        await self.call(Ping(partition=partition, pulse=True), dict, _LONGEST_SILENCE)

    async def exchange(self, requests: Sequence[bytes], replies: dict[int, Reply], timeout: float) -> None:
        """Sends all `requests`. Their replies are put in `replies`, by id, as they come: some may before a failure."""
        self._unsent += b"".join(requests)
        expected = len(replies) + len(requests)
        silence, self._sign_of_life = Deadline(timeout), Deadline(self._longest_silence)
        while len(replies) < expected:
            if arrived := await self.receive(silence):
                replies.update((reply.id, reply) for reply in arrived)
                silence = Deadline(timeout)
            elif not silence.left:
                raise Unreachable(f"the daemon at {self.address} has not answered for {timeout:g}s")

    async def receive(self, deadline: Deadline) -> list[Reply]:
        """Waits for any bytes, at most until `deadline`. Notifications among them are kept in `notifications`."""
        try:
            messages = self._reader.feed(await self._next_chunk(deadline))
        except (OSError, Unreachable) as error:
            if self._farewell:
                raise self._farewell from None
            raise Unreachable(f"lost the connection to {self.address}: {failure_text(error)}") from None
        for message in messages:
            if isinstance(message, Notification) and message.method != PULSE:
                self.notifications.append(message)
                if message.method == CLOSING:
                    self._farewell = message.as_error()
        return [message for message in messages if isinstance(message, Reply)]

    async def _next_chunk(self, deadline: Deadline) -> bytes:
        while not (chunk := self._transfer()):
            if not self._sign_of_life.left:
                raise TimeoutError(f"it has given no sign of life for {_LONGEST_SILENCE:g}s")
            if not deadline.left:
                return b""
            await self._waits.until_ready(self._socket, bool(self._unsent), min(deadline.left, self._sign_of_life.left))
        self._sign_of_life = Deadline(self._longest_silence)
        return chunk

    def _transfer(self) -> bytes:
        """Sends and receives what can be without waiting."""
        try:
            while self._unsent:
                del self._unsent[: self._socket.send(self._unsent[:_CHUNK])]
        except self._would_block:
            pass
        except ConnectionError:
            self._unsent.clear()  # the daemon may have said why before it hung up, so read on
        try:
            return self._socket.recv(_CHUNK) or _closed()
        except self._would_block:
            return b""


def _closed() -> bytes:
    raise ConnectionError("the daemon closed it")


def failure_text(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
