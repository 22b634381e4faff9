"""Shares out connections and buffer space, so that no one user or host can use up the daemon."""

import resource
from collections import Counter

from makeway_daemon.config import DaemonSettings
from makeway_protocol import limits
from makeway_protocol.errors import LimitExceeded

# Descriptors for workers, the store and administrators.
_RESERVED_FILES = 384
_ADMIN_CONNECTIONS = 64
_BUFFERED_BYTES_PER_OWNER = 8 * limits.MESSAGE_BYTES


def raise_file_limit() -> int:
    """Returns how many connections the process has descriptors for."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if hard != resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft := hard, hard))
    return max(soft - _RESERVED_FILES, soft // 2)


class Admission:
    """An owner is a user, a node, or a host that has not shown a token yet."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._total = 0
        self._connections: Counter[str] = Counter()
        self._buffered: Counter[str] = Counter()

    def enter(self, owner: str, admin: bool, settings: DaemonSettings) -> None:
        most = min(self._most, settings.max_connections)
        if self._total >= most + admin * _ADMIN_CONNECTIONS:
            raise LimitExceeded(f"the daemon has {most} connections, which is its limit")
        if not admin and self._connections[owner] >= settings.max_user_connections:
            raise LimitExceeded(f"{owner} has {settings.max_user_connections} connections, which is the limit")
        self._total += 1
        self._connections[owner] += 1

    def leave(self, owner: str) -> None:
        self._total -= 1
        _add(self._connections, owner, -1)

    def buffer(self, owner: str, change: int) -> None:
        """Accounts for the start of a message that is not whole yet."""
        _add(self._buffered, owner, change)
        if change > 0 and self._buffered[owner] > _BUFFERED_BYTES_PER_OWNER:
            raise LimitExceeded(f"{owner} has more than {_BUFFERED_BYTES_PER_OWNER} bytes of half-sent messages")


def _add(counts: Counter[str], owner: str, change: int) -> None:
    counts[owner] += change
    if not counts[owner]:
        del counts[owner]
