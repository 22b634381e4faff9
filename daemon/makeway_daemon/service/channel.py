"""A socket whose `send` never waits. Whoever sends must look at `backlog`, and stop while it is large."""

import socket
import ssl
from collections import deque
from collections.abc import Callable

import trio

_PIECE = 2**16


class Signal:
    """Lets tasks wait for a condition that plain functions bring about."""

    def __init__(self) -> None:
        self._lot = trio.lowlevel.ParkingLot()

    def changed(self) -> None:
        if self._lot:
            self._lot.unpark_all()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self._lot.park()


class Channel:
    """Uses the socket directly: each pass through Trio's loop that a stream would add shows in an ask's latency."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.backlog = 0
        self._socket = connection
        self._queue: deque[memoryview] = deque()
        self._broken = False
        self._signal = Signal()

    async def receive(self) -> bytes:
        """Empty at the end of the stream, however it ended."""
        while True:
            await trio.lowlevel.wait_readable(self._socket)
            try:
                return self._socket.recv(_PIECE)
            except BlockingIOError:
                continue
            except OSError:
                return b""

    def send(self, data: bytes | bytearray) -> None:
        sent = 0 if self.backlog else self._send_now(data)
        if sent < len(data) and not self._broken:
            self._queue.append(memoryview(data)[sent:])
            self.backlog += len(data) - sent
            self._signal.changed()

    async def drained(self, to: int = 0) -> None:
        await self._signal.until(lambda: self.backlog <= to)

    async def write_backlog(self) -> None:
        """A task for as long as the channel is in use."""
        while True:
            await self._signal.until(lambda: self._queue)
            pieces = [self._queue.popleft()]
            size = len(pieces[0])
            while self._queue and size + len(self._queue[0]) <= _PIECE:
                pieces.append(self._queue.popleft())
                size += len(pieces[-1])
            await self._send_all(pieces[0] if len(pieces) == 1 else memoryview(b"".join(pieces)))
            self.backlog -= size
            self._signal.changed()

    def finish_sending(self) -> None:
        self._socket.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._broken, self.backlog = True, 0
        self._socket.close()
        self._signal.changed()

    def _send_now(self, data: bytes | bytearray | memoryview) -> int:
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            self._broken = True
            return len(data)

    async def _send_all(self, data: memoryview) -> None:
        while data and not self._broken:
            await trio.lowlevel.wait_writable(self._socket)
            data = data[self._send_now(data) :]


class TlsChannel(Channel):
    def __init__(self, connection: socket.socket, context: ssl.SSLContext) -> None:
        super().__init__(connection)
        plain = trio.socket.from_stdlib_socket(connection)
        self._stream = trio.SSLStream(trio.SocketStream(plain), context, server_side=True, https_compatible=True)

    async def receive(self) -> bytes:
        try:
            return bytes(await self._stream.receive_some(_PIECE))
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            return b""

    def _send_now(self, data: bytes | bytearray | memoryview) -> int:
        return 0

    async def _send_all(self, data: memoryview) -> None:
        try:
            for start in range(0, len(data), _PIECE):
                await self._stream.send_all(data[start : start + _PIECE])
        except (trio.BrokenResourceError, trio.ClosedResourceError):
            self._broken = True
