"""Opens a socket to one address. A token never travels in the clear beyond this machine."""

import ipaddress
import os
import socket
from pathlib import Path

from makeway_protocol.addresses import Address
from makeway_protocol.errors import Invalid, Unauthenticated

# A peer that vanishes without a word is noticed after about half a minute.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}


def find_token() -> str:
    if token := os.environ.get("MAKEWAY_TOKEN", "").strip():
        return token
    path = os.environ.get("MAKEWAY_TOKEN_FILE")
    if not path:
        raise Unauthenticated("a TCP address needs a token: set MAKEWAY_TOKEN or MAKEWAY_TOKEN_FILE")
    try:
        return Path(path).read_text("utf-8-sig").strip()
    except (OSError, UnicodeDecodeError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise Invalid(f"cannot read MAKEWAY_TOKEN_FILE {path}: {reason}") from None


def dial(address: Address, ca: str | None, timeout: float) -> socket.socket:
    """A connected, non-blocking socket. Raises OSError if nothing trustworthy answers."""
    if address.scheme == "unix":
        sock = _connect_unix(address.location, timeout)
    elif address.scheme == "tcp":
        sock = _connect_loopback(address, timeout)
    else:
        sock = _connect_tls(address, ca, timeout)
    sock.setblocking(False)
    return sock


def _connect_unix(path: str, timeout: float) -> socket.socket:
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.settimeout(timeout)
        sock.connect(path)
    except OSError:
        sock.close()
        raise
    return sock


def _connect_loopback(address: Address, timeout: float) -> socket.socket:
    # By name only "localhost": what any other name stands for can change between a check and its use.
    try:
        is_local = address.location == "localhost" or ipaddress.ip_address(address.location).is_loopback
    except ValueError:
        is_local = False
    if not is_local:
        secure = address._replace(scheme="tls")
        raise Invalid(f"address is '{address}', which would send the token in the clear: expected '{secure}'")
    return _connect_tcp(address, timeout)


def _connect_tcp(address: Address, timeout: float) -> socket.socket:
    try:
        sock = socket.create_connection((address.location, address.port), timeout)
    except UnicodeError:
        raise Invalid(f"address is '{address}': expected a valid host name") from None
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _KEEPALIVE.items():
        if hasattr(socket, option):
            sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    return sock


def _connect_tls(address: Address, ca: str | None, timeout: float) -> socket.socket:
    import ssl  # slow to import, and most commands never need it

    try:
        context = ssl.create_default_context(cafile=ca)
    except OSError as error:
        raise Invalid(f"cannot use {ca} as the certificate authority (MAKEWAY_CA): {error.strerror}") from None
    try:
        return context.wrap_socket(_connect_tcp(address, timeout), server_hostname=address.location)
    except ssl.SSLCertVerificationError as error:
        hint = "MAKEWAY_CA names the authority to trust"
        raise OSError(f"its certificate is refused, {error.verify_message.rstrip('.')}; {hint}") from None


def would_block(address: Address) -> tuple[type[OSError], ...]:
    """What a socket to `address` raises when it is not ready."""
    if address.scheme != "tls":
        return (BlockingIOError,)
    import ssl

    return ssl.SSLWantReadError, ssl.SSLWantWriteError
