"""Who may see the dashboard: links that work once, and the passes that they are traded for. A restart forgets both."""

import hashlib
import secrets
import time
from typing import NamedTuple

from makeway_daemon.core.access import Caller
from makeway_protocol.control import DashboardLink
from makeway_protocol.errors import Conflict, Forbidden

LINK_SECONDS = 600
PASS_SECONDS = 7 * 86_400
_KEPT_PER_USER = 64


class Holder(NamedTuple):
    user: str
    token_id: str | None
    """The token that asked for the link, if one did. Revoking it ends the pass."""


class _Secrets:
    """Kept by digest, so that the time a look-up takes says nothing about them."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._held: dict[bytes, tuple[Holder, float]] = {}

    def add(self, secret: str, holder: Holder) -> None:
        now = time.monotonic()
        self._held = {digest: entry for digest, entry in self._held.items() if entry[1] > now}
        own = [digest for digest, (other, _) in self._held.items() if other.user == holder.user]
        if len(own) >= _KEPT_PER_USER:
            del self._held[own[0]]
        self._held[_digest(secret)] = holder, now + self._seconds

    def find(self, secret: str) -> Holder | None:
        holder, expiry = self._held.get(_digest(secret), (None, 0))
        return holder if expiry > time.monotonic() else None

    def remove(self, secret: str) -> None:
        self._held.pop(_digest(secret), None)


class SignIns:
    def __init__(self) -> None:
        self.origin: str | None = None
        """Where the dashboard is served, if it is."""
        self._links = _Secrets(LINK_SECONDS)
        self._cookies = _Secrets(PASS_SECONDS)
        self._keys = _Secrets(PASS_SECONDS)

    def new_link(self, caller: Caller, token_id: str | None) -> DashboardLink:
        if caller.node is not None:
            raise Forbidden("a node's token may not open the dashboard")
        if self.origin is None:
            raise Conflict('the daemon serves no dashboard: set daemon.http, such as "127.0.0.1:7421", and restart it')
        self._links.add(code := secrets.token_urlsafe(32), Holder(caller.user, token_id))
        return DashboardLink(f"{self.origin}/sign-in?code={code}", LINK_SECONDS)

    def redeem(self, code: str) -> tuple[str, str] | None:
        """A pass has two halves: a cookie, which opens the empty page, and a key, which opens the data.

        Browsers send a cookie to every port of its host, where other users may listen. The key stays with one origin.
        """
        if (holder := self._links.find(code)) is None:
            return None
        self._links.remove(code)
        self._cookies.add(cookie := secrets.token_urlsafe(32), holder)
        self._keys.add(key := secrets.token_urlsafe(32), holder)
        return cookie, key

    def by_cookie(self, cookie: str) -> Holder | None:
        return self._cookies.find(cookie)

    def by_key(self, key: str) -> Holder | None:
        return self._keys.find(key)


def _digest(secret: str) -> bytes:
    return hashlib.sha256(secret.encode()).digest()
