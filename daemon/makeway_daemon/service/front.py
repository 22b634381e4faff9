"""The daemon's first process, from start to exit: listeners, connections, signals and periodic chores."""

import contextlib
import gc
import os
import signal
import socket
import time
import traceback
from collections.abc import AsyncIterator

import trio
from loguru import logger

from makeway_daemon.config import Config
from makeway_daemon.core.access import Caller
from makeway_daemon.service import identity, logs, systemd
from makeway_daemon.service.admission import Admission, raise_file_limit
from makeway_daemon.service.channel import Channel, TlsChannel
from makeway_daemon.service.cluster import Cluster
from makeway_daemon.service.connection import Connection
from makeway_daemon.service.listeners import Listener, bound
from makeway_daemon.store import open_store
from makeway_daemon.store.interface import Store, StoreError
from makeway_protocol.control import PULSE_SECONDS
from makeway_protocol.errors import MakewayError, Unauthenticated, Unavailable

_CHORE_INTERVAL = 0.5


def serve(config: Config, path: str | None) -> None:
    """Returns after SIGTERM or SIGINT. Raises MakewayError if the daemon cannot start."""
    os.umask(0o077)
    logs.set_up(config.daemon.log_format)
    store = open_store(config.daemon.state_dir, config.daemon.store)
    with store.claim() if config.daemon.store is None else contextlib.nullcontext(), contextlib.ExitStack() as stack:
        if reason := store.retired():
            raise MakewayError(f"{store} cannot be used: {reason}")
        listeners = [stack.enter_context(bound(address)) for address in config.daemon.listen]
        http = stack.enter_context(bound(config.daemon.http)) if config.daemon.http else None
        if refusal := trio.run(_run, config, path, store, listeners, http):
            raise refusal


async def _run(
    config: Config, path: str | None, store: Store, listeners: list[Listener], http: Listener | None
) -> MakewayError | None:
    with trio.open_signal_receiver(signal.SIGHUP, signal.SIGINT, signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            try:
                cluster = _new_cluster(config, path, store, nursery, listeners)
                await cluster.start()
                for listener in filter(None, [http, *listeners]):
                    listener.open()
            except MakewayError as error:
                nursery.cancel_scope.cancel()
                return MakewayError(error.message, error.details)  # final, even if it was `unavailable`
            await Front(cluster, nursery).run(listeners, http, signals)
    logger.info("stopped")
    return None


def _new_cluster(
    config: Config, path: str | None, store: Store, nursery: trio.Nursery, listeners: list[Listener]
) -> Cluster:
    if config.daemon.store is None:
        return Cluster(config, path, store, nursery)
    from makeway_daemon.service.shared.cluster import SharedCluster  # it loads the etcd client

    return SharedCluster(config, path, store, nursery, [listener.address for listener in listeners])


class Front:
    def __init__(self, cluster: Cluster, nursery: trio.Nursery) -> None:
        self._cluster = cluster
        self._nursery = nursery
        self._admission = Admission(raise_file_limit())
        self._connections: set[Connection] = set()
        self._stopping = False

    async def run(self, listeners: list[Listener], http: Listener | None, signals: AsyncIterator[int]) -> None:
        async with trio.open_nursery() as services:
            if http is not None:
                self._start_web(http, services)
            for listener in listeners:
                services.start_soon(listener.accept_forever, self._accept)
                logger.bind(address=str(listener.address)).info("listening")
            services.start_soon(self._do_chores)
            services.start_soon(self._watch_tokens)
            services.start_soon(self._send_pulses)
            gc.freeze()
            for name, partition in self._cluster.partitions.items():
                logger.bind(partition=name, seq=partition.feed.latest).info("serving")
            systemd.notify("READY=1")
            async for number in signals:
                if number != signal.SIGHUP:
                    break
                services.start_soon(self._reload)
            services.cancel_scope.cancel()
        systemd.notify("STOPPING=1")
        self._stopping = True
        for listener in filter(None, [http, *listeners]):
            listener.server.close()
        for connection in self._connections:
            connection.close(Unavailable("the daemon is stopping"))
        await self._cluster.stop()

    def _start_web(self, listener: Listener, services: trio.Nursery) -> None:
        from makeway_daemon.web.server import WebServer  # a daemon without `http` does not pay for its libraries

        server = WebServer(self._cluster, self._admission, listener)
        self._cluster.sign_ins.origin = server.origin
        services.start_soon(server.run)
        logger.bind(address=server.origin).info("listening")

    async def _reload(self) -> None:
        systemd.notify(f"RELOADING=1\nMONOTONIC_USEC={time.monotonic_ns() // 1000}")
        with contextlib.suppress(MakewayError):  # it is in the log
            await self._cluster.reload("SIGHUP")
        systemd.notify("READY=1")

    def _accept(self, listener: Listener, client: socket.socket) -> None:
        self._nursery.start_soon(self._serve, listener, client)

    async def _serve(self, listener: Listener, client: socket.socket) -> None:
        with client:
            try:
                channel, peer = await self._greet(listener, client)
            except OSError:
                return
            connection = Connection(self._cluster, self._admission, channel, peer)
            self._connections.add(connection)
            try:
                if not self._stopping:
                    await connection.run()
            except Exception:
                logger.bind(trace=traceback.format_exc()).error("a connection hit a bug, and was closed")
            finally:
                self._connections.remove(connection)
                channel.close()

    async def _greet(self, listener: Listener, client: socket.socket) -> tuple[Channel, Caller | str]:
        if listener.address.scheme == "unix":
            return Channel(client), await trio.to_thread.run_sync(identity.local_caller, identity.peer_uid(client))
        if not listener.tls:
            return Channel(client), client.getpeername()[0]
        assert self._cluster.tls is not None, "the config has a certificate for as long as it has this address"
        return TlsChannel(client, self._cluster.tls), client.getpeername()[0]

    async def _do_chores(self) -> None:
        while True:
            systemd.notify("WATCHDOG=1")
            for partition in list(self._cluster.partitions.values()):
                partition.kill_if_stuck()
                for count, follower in enumerate(partition.feed.followers(), 1):
                    follower.tell_cursor()
                    if count % 64 == 0:
                        await trio.lowlevel.checkpoint()
            await trio.sleep(_CHORE_INTERVAL)

    async def _send_pulses(self) -> None:
        while True:
            await trio.sleep(PULSE_SECONDS)
            for count, connection in enumerate(list(self._connections), 1):
                connection.pulse()
                if count % 64 == 0:
                    await trio.lowlevel.checkpoint()

    async def _watch_tokens(self) -> None:
        """Tokens are revoked in the store, by another process."""
        while True:
            await trio.sleep(_CHORE_INTERVAL)
            if holders := [(one, one.token_id) for one in self._connections if one.token_id is not None]:
                try:
                    valid = await trio.to_thread.run_sync(self._cluster.store.tokens.ids)
                except StoreError as error:
                    logger.bind(problem=error.message).error("cannot look for revoked tokens")
                    await trio.sleep(10)
                    continue
                for connection, token_id in holders:
                    if token_id not in valid:
                        connection.close(Unauthenticated("the token has been revoked"))
