"""HTTP on a listener of the front. Each connection goes to Hypercorn by itself, so that the front's rules hold here
too: connections are counted, a reload changes the certificate, and no client can hold up a stop."""

import contextlib
import socket
import traceback
from typing import Any, cast

import trio
from hypercorn.app_wrappers import ASGIWrapper
from hypercorn.config import Config
from hypercorn.trio.tcp_server import TCPServer
from hypercorn.trio.worker_context import WorkerContext
from hypercorn.typing import ASGIFramework, ConnectionState
from loguru import logger

from makeway_daemon.service.admission import Admission
from makeway_daemon.service.cluster import Cluster
from makeway_daemon.service.listeners import Listener
from makeway_daemon.web.site import Site
from makeway_protocol.errors import LimitExceeded

_LONGEST_CONNECTION = 600


class WebServer:
    def __init__(self, cluster: Cluster, admission: Admission, listener: Listener) -> None:
        self._cluster = cluster
        self._admission = admission
        self._listener = listener
        self._app = ASGIWrapper(cast(ASGIFramework, Site(cluster, listener)))
        self._context = WorkerContext(None)
        self._config = config = Config()
        config.accesslog = config.errorlog = None  # a URL can hold a sign-in code; the site logs its own bugs
        config.include_server_header = False
        config.ssl_handshake_timeout = 10
        config.keep_alive_max_requests = 50  # so that an honest connection ends well before it is cut

    @property
    def origin(self) -> str:
        address = self._listener.address
        if address.location in ("0.0.0.0", "::"):
            address = address._replace(location=socket.gethostname())
        return f"{'https' if self._listener.tls else 'http'}://{str(address).partition(':')[2]}"

    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            await self._listener.accept_forever(lambda _, client: nursery.start_soon(self._admit, client))

    async def _admit(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError, LimitExceeded):
            self._admission.enter(owner := f"web host {client.getpeername()[0]}", False, self._cluster.config.daemon)
            try:
                await self._serve(client)
            except Exception:
                logger.bind(trace=traceback.format_exc()).error("an HTTP connection failed, and was closed")
            finally:
                self._admission.leave(owner)

    async def _serve(self, client: socket.socket) -> None:
        stream: Any = trio.SocketStream(plain := trio.socket.from_stdlib_socket(client))
        if self._listener.tls:
            assert self._cluster.tls is not None, "the config has a certificate for as long as it has this address"
            stream = trio.SSLStream(stream, self._cluster.tls, server_side=True, https_compatible=True)

        async def cut() -> None:
            # Hypercorn shields a write from cancellation, so only this ends one that the client never reads.
            with plain:
                await trio.sleep(_LONGEST_CONNECTION)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(cut)
            await TCPServer(self._app, self._config, self._context, ConnectionState({}), stream).run()
            nursery.cancel_scope.cancel()
