"""The few ways in which the SDK waits. They are all that differs between its blocking and async flavours.

The SDK's logic is written once, as coroutines. With BlockingWaits none of them ever suspends, so `run_blocking`
runs one to its end with no event loop.
"""

import select
import socket
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

R = TypeVar("R")

_LONGEST_POLL = 3600.0
_EAGER_TRIES = 24  # about as long as a failover takes


class Waits(Protocol):
    async def until_ready(self, sock: socket.socket, or_writable: bool, timeout: float) -> None:
        """Returns when the socket is readable (or writable), and at the latest after `timeout`."""

    async def sleep(self, seconds: float) -> None: ...

    async def call_blocking(self, function: Callable[[], R]) -> R: ...

    def lock(self) -> AbstractAsyncContextManager[Any]: ...

    def close(self, sock: socket.socket) -> None: ...


class _ThreadLock:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()


class BlockingWaits:
    async def until_ready(self, sock: socket.socket, or_writable: bool, timeout: float) -> None:
        poll = select.poll()
        poll.register(sock, select.POLLIN | (select.POLLOUT if or_writable else 0))
        poll.poll(min(timeout, _LONGEST_POLL) * 1000)

    async def sleep(self, seconds: float) -> None:
        if seconds > 0:
            time.sleep(seconds)

    async def call_blocking(self, function: Callable[[], R]) -> R:
        return function()

    def lock(self) -> AbstractAsyncContextManager[Any]:
        return _ThreadLock()

    def close(self, sock: socket.socket) -> None:
        sock.close()


def run_blocking(coroutine: Coroutine[Any, Any, R]) -> R:
    try:
        coroutine.send(None)
    except StopIteration as end:
        result: R = end.value
        return result
    raise RuntimeError("a blocking call tried to suspend")


class Deadline:
    """A moment `seconds` from now, or never."""

    def __init__(self, seconds: float | None) -> None:
        self._at = float("inf") if seconds is None else time.monotonic() + seconds

    @property
    def left(self) -> float:
        return max(self._at - time.monotonic(), 0)


def pause_after(failures: int) -> float:
    """How long to wait before trying the daemon again."""
    return float(min(0.02 * 2 ** min(failures, 10), 0.25 if failures < _EAGER_TRIES else 1))
