"""Listening sockets, and the TLS context of those that need one."""

import contextlib
import errno
import os
import socket
import ssl
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import trio
from loguru import logger

from makeway_daemon.config import DaemonSettings, is_loopback, uses_tls
from makeway_protocol.addresses import Address
from makeway_protocol.errors import Conflict, Invalid


class Listener(NamedTuple):
    server: socket.socket
    address: Address
    """With the port that the kernel chose, if the config said 0."""
    tls: bool

    async def accept_forever(self, on_connection: Callable[["Listener", socket.socket], None]) -> None:
        while True:
            await trio.lowlevel.wait_readable(self.server)
            try:
                connection, _ = self.server.accept()
            except (BlockingIOError, ConnectionError):
                continue
            except OSError as error:
                logger.bind(address=str(self.address), problem=error.strerror).error("cannot accept a connection")
                await trio.sleep(1)
            else:
                on_connection(self, connection)

    def open(self) -> None:
        """Until now clients were refused, as if there were no daemon yet."""
        with _explained(self.address):
            self.server.listen(socket.SOMAXCONN)
        self.server.setblocking(False)


@contextlib.contextmanager
def bound(address: Address) -> Iterator[Listener]:
    with contextlib.ExitStack() as stack:
        with _explained(address):
            listener = (_bind_unix if address.scheme == "unix" else _bind_tcp)(address, stack)
        yield listener


@contextlib.contextmanager
def _explained(address: Address) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise Conflict(f"cannot listen on {address}: {getattr(error, 'strerror', None) or error}") from None


def _bind_unix(address: Address, stack: contextlib.ExitStack) -> Listener:
    path = Path(address.location)
    # Every local user may connect; who may reach the socket at all is up to its folder.
    for folder in reversed(path.parents):
        if not folder.exists():
            folder.mkdir()
            folder.chmod(0o755)
    _remove_if_stale(path)
    server = stack.enter_context(socket.socket(socket.AF_UNIX))
    server.bind(address.location)
    stack.callback(path.unlink, missing_ok=True)
    path.chmod(0o666)
    return Listener(server, address, False)


def _remove_if_stale(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise OSError(errno.EEXIST, "a file that is not a socket is in the way")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(str(path)) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, "it is in use by another program")
    path.unlink()


def _bind_tcp(address: Address, stack: contextlib.ExitStack) -> Listener:
    candidates = socket.getaddrinfo(address.location, address.port, type=socket.SOCK_STREAM)
    family, _, _, _, where = min(candidates, key=lambda candidate: candidate[0] != socket.AF_INET)
    if not uses_tls(address) and not is_loopback(str(where[0])):
        raise OSError(errno.EINVAL, f"it stands for {where[0]}, which needs TLS")
    server = stack.enter_context(socket.socket(family))
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Accepted sockets inherit these two.
    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    server.bind(where)
    tls = uses_tls(address)
    return Listener(server, Address("tls" if tls else "tcp", address.location, server.getsockname()[1]), tls)


def tls_context(settings: DaemonSettings) -> ssl.SSLContext | None:
    if settings.tls_certificate is None:
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        # The empty password keeps OpenSSL from asking the terminal for one.
        context.load_cert_chain(settings.tls_certificate, settings.tls_key, password="")
    except OSError as error:
        raise Invalid(
            f"cannot use daemon.tls_certificate {settings.tls_certificate} with daemon.tls_key {settings.tls_key}: "
            f"{error.strerror}; expected a PEM certificate and its unencrypted key",
            {"field": "daemon.tls_certificate"},
        ) from None
    return context
