"""Who is calling: the kernel's word on a Unix socket, or a token."""

import grp
import hashlib
import hmac
import os
import pwd
import secrets
import socket
import struct
import sys
import time

import msgspec

from makeway_daemon.core.access import Caller
from makeway_daemon.store.interface import Token, Tokens
from makeway_protocol.errors import Unauthenticated

_PREFIX = "mkw"


def peer_uid(connection: socket.socket) -> int:
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
    else:
        # The BSDs' struct xucred, at the level SOL_LOCAL. Here too the uid is the second field.
        credentials = connection.getsockopt(0, socket.LOCAL_PEERCRED, 128)
    return int(struct.unpack_from("iI", credentials)[1])


def local_caller(uid: int) -> Caller:
    """This may wait for a directory service."""
    admin = uid in (0, os.geteuid())
    try:
        account = pwd.getpwuid(uid)
    except KeyError:
        return Caller(f"uid:{uid}", admin)
    groups = map(_group_name, os.getgrouplist(account.pw_name, account.pw_gid))
    return Caller(account.pw_name, admin, tuple(groups))


def _group_name(gid: int) -> str:
    try:
        return grp.getgrgid(gid).gr_name
    except KeyError:
        return f"gid:{gid}"


def with_admins(caller: Caller, admins: tuple[str, ...]) -> Caller:
    listed = caller.user in admins or any(f"@{group}" in admins for group in caller.groups)
    return msgspec.structs.replace(caller, admin=True) if listed else caller


def create_token(tokens: Tokens, caller: Caller) -> str:
    """Returns the secret, which is nowhere else."""
    token_id = secrets.token_hex(6)
    secret = f"{_PREFIX}_{token_id}_{secrets.token_hex(32)}"
    tokens.add(Token(token_id, _digest(secret), time.time(), caller.user, caller.admin, caller.groups, caller.node))
    return secret


def verify_token(tokens: Tokens, secret: str) -> tuple[str, Caller]:
    """The token's id, and who holds it."""
    token = tokens.get(secret.removeprefix(f"{_PREFIX}_").partition("_")[0])
    if token is None or not hmac.compare_digest(token.digest, _digest(secret)):
        raise Unauthenticated("the token is unknown or has been revoked")
    return token.id, Caller(token.user, token.admin, token.groups, token.node)


def _digest(secret: str) -> bytes:
    # With 256 random bits there is nothing to guess, so a slow hash would add nothing.
    return hashlib.sha256(secret.encode()).digest()
