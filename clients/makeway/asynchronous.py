"""The async client, for Trio and asyncio."""

import math
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from typing import Any, Self, TypeVar, Unpack

import anyio
import anyio.to_thread

from makeway.job import AsyncJob, Lease
from makeway.operations import Operations
from makeway.options import AskOptions
from makeway.router import Router
from makeway_protocol.requests import Ask

R = TypeVar("R")


class _AsyncWaits:
    async def until_ready(self, sock: socket.socket, or_writable: bool, timeout: float) -> None:
        with anyio.move_on_after(timeout) as scope:
            if not or_writable:
                return await _wait(anyio.wait_readable, sock, scope)
            async with anyio.create_task_group() as group:
                group.start_soon(_wait, anyio.wait_readable, sock, scope)
                group.start_soon(_wait, anyio.wait_writable, sock, scope)

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    async def call_blocking(self, function: Callable[[], R]) -> R:
        return await anyio.to_thread.run_sync(function, abandon_on_cancel=True)

    def lock(self) -> AbstractAsyncContextManager[Any]:
        return anyio.Lock()

    def close(self, sock: socket.socket) -> None:
        if sock.fileno() >= 0:
            anyio.notify_closing(sock)
            sock.close()


async def _wait(
    wait: Callable[[socket.socket], Awaitable[None]], sock: socket.socket, scope: anyio.CancelScope
) -> None:
    with suppress(anyio.ClosedResourceError):  # the next use of the socket reports that
        await wait(sock)
    scope.cancel()


class AsyncClient(Operations):
    """Has the parameters and methods of `Client`. Tasks may share one."""

    def __init__(
        self,
        address: str | None = None,
        *,
        partition: str = "default",
        token: str | None = None,
        ca: str | None = None,
        timeout: float = 60,
    ) -> None:
        super().__init__(Router(address, token, ca, _AsyncWaits()), partition, timeout)

    @asynccontextmanager
    async def job(self, job: str | Ask, **options: Unpack[AskOptions]) -> AsyncIterator[AsyncJob]:
        """Asks, and keeps the job's lease while the block runs. Leaving the block ends the job, unless requeued."""
        held = await AsyncJob.submit(self, job, options)
        error = None
        try:
            async with anyio.create_task_group() as group:
                group.start_soon(_keep, Lease(held))
                try:
                    yield held
                except BaseException as raised:
                    error = raised  # raised again below, since the task group would wrap it in an ExceptionGroup
                group.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await held.leave(error)
        if error is not None:
            raise error

    @asynccontextmanager
    async def watch(self, job: str) -> AsyncIterator[AsyncJob]:
        """Follows a job that exists, without keeping its lease or ending it."""
        with closing(await AsyncJob.attach(self, job, self.partition)) as watched:
            yield watched

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()


async def _keep(lease: Lease) -> None:
    with closing(lease):
        while True:
            await anyio.sleep(lease.interval or math.inf)
            await lease.renew()
