"""etcd's JSON gateway: its members in turn, TLS, signing in, and the shapes of its requests."""

import ssl
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import httpx
import msgspec
from msgspec import Struct

from makeway_daemon.store.etcd_settings import EtcdSettings
from makeway_daemon.store.interface import StoreError, StoreUnavailable

T = TypeVar("T")
Operation = dict[str, Any]

# Long enough for etcd to elect a new leader with its default timeouts.
PATIENCE = 3.0
_ATTEMPT_SECONDS = 1.0
_PAUSE = 0.05
# gRPC's codes: cancelled, unknown, deadline exceeded, internal, unavailable.
_PASSING_CODES = (1, 2, 4, 13, 14)
_PASSING_MESSAGES = ("too many requests",)
_SIGN_IN_AGAIN = ("invalid auth token", "revision of auth store is old")
# A member that knows of no leader then says so, instead of keeping the request waiting.
_HEADERS = {"Grpc-Metadata-hasleader": "true", "Accept-Encoding": "identity"}


class Entry(Struct, gc=False):
    key: bytes
    value: bytes = b""
    mod_revision: int = 0
    lease: int = 0


class _Header(Struct):
    revision: int = 0


class _Range(Struct):
    kvs: list[Entry] = []


class _Response(Struct):
    response_range: _Range | None = None


class Outcome(Struct):
    header: _Header
    succeeded: bool = False
    responses: list[_Response] = []

    @property
    def found(self) -> list[list[Entry]]:
        """What each `get` of the branch that ran has read."""
        return [one.response_range.kvs for one in self.responses if one.response_range is not None]


class _Session(Struct):
    token: str


class _Refusal(Struct):
    code: int
    message: str


class _TryAgain(Exception):
    pass


def end_of(prefix: bytes) -> bytes:
    """The first key after all that start with `prefix`."""
    return prefix[:-1] + bytes([prefix[-1] + 1])


def get(key: bytes, end: bytes = b"", limit: int = 0, keys_only: bool = False) -> Operation:
    return {"request_range": {"key": key, "range_end": end, "limit": limit, "keys_only": keys_only}}


def put(key: bytes, value: bytes, lease: int = 0) -> Operation:
    return {"request_put": {"key": key, "value": value, "lease": str(lease)}}


def delete(key: bytes, end: bytes = b"") -> Operation:
    return {"request_delete_range": {"key": key, "range_end": end}}


def unchanged(key: bytes, revision: int) -> Operation:
    """A condition: the key was last written at this revision, or with 0 that it is absent."""
    return {"key": key, "target": "MOD", "result": "EQUAL", "mod_revision": str(revision)}


class Etcd:
    """Threads may share one. A request whose outcome is unknown is sent again, so each must be safe to repeat."""

    def __init__(self, settings: EtcdSettings) -> None:
        self.settings = settings
        self._urls = [f"{'https' if settings.tls else 'http'}://{one}/v3/" for one in settings.endpoints]
        self._current = 0
        self._token: str | None = None
        self._http = httpx.Client(verify=_tls_context(settings), trust_env=False, headers=_HEADERS)

    def key(self, path: str) -> bytes:
        return f"/{self.settings.prefix}/{path}".encode()

    def transact(
        self, then: Sequence[Operation], only_if: Sequence[Operation] = (), otherwise: Sequence[Operation] = ()
    ) -> Outcome:
        return self.call("kv/txn", {"compare": only_if, "success": then, "failure": otherwise}, Outcome)

    def read(self, key: bytes, end: bytes = b"", limit: int = 0, keys_only: bool = False) -> list[Entry]:
        """Linearizable: it sees every write that ended before it began."""
        return self.transact([get(key, end, limit, keys_only)]).found[0]

    def under(self, prefix: bytes, keys_only: bool = False) -> list[Entry]:
        return self.read(prefix, end_of(prefix), keys_only=keys_only)

    def call(self, path: str, body: object, result: type[T], attempt_seconds: float = _ATTEMPT_SECONDS) -> T:
        deadline, attempts = time.monotonic() + PATIENCE, 0
        while True:
            url = self._urls[member := self._current]
            try:
                if self.settings.user is not None and self._token is None:
                    self._sign_in(url)
                return self._post(url + path, body, result, attempt_seconds, self._token)
            except (httpx.TransportError, ssl.SSLError, _TryAgain) as error:
                self._current, attempts = (member + 1) % len(self._urls), attempts + 1
                if time.monotonic() >= deadline and attempts >= len(self._urls):
                    reason = str(error) or type(error).__name__
                    raise StoreUnavailable(f"{self.settings} has no quorum or cannot be reached: {reason}") from None
            if attempts % len(self._urls) == 0:
                time.sleep(_PAUSE)

    def _sign_in(self, url: str) -> None:
        path = self.settings.password_file or ""
        try:
            password = Path(path).read_text("utf-8-sig").rstrip("\n")
        except (OSError, UnicodeDecodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
            raise StoreError(f"cannot read daemon.store_password_file {path}: {reason}") from None
        credentials = {"name": self.settings.user, "password": password}
        self._token = self._post(f"{url}auth/authenticate", credentials, _Session, PATIENCE, None).token

    def _post(self, url: str, body: object, result: type[T], seconds: float, token: str | None) -> T:
        headers = {"Authorization": token} if token else None
        response = self._http.post(url, content=msgspec.json.encode(body), headers=headers, timeout=seconds)
        try:
            if response.is_success:
                return msgspec.json.decode(response.content, type=result, strict=False)
            refusal = msgspec.json.decode(response.content, type=_Refusal)
        except msgspec.DecodeError:
            raise _TryAgain(f"HTTP {response.status_code} {response.text[:200].strip()!r}") from None
        if token and any(sign in refusal.message for sign in _SIGN_IN_AGAIN):
            self._token = None
        elif refusal.code not in _PASSING_CODES and not any(sign in refusal.message for sign in _PASSING_MESSAGES):
            raise StoreError(f"{self.settings} refuses: {refusal.message}")
        raise _TryAgain(refusal.message)


def _tls_context(settings: EtcdSettings) -> ssl.SSLContext:
    if not settings.tls:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # never used; httpx would load every authority it knows
    files = f"daemon.store_ca {settings.ca}"
    try:
        context = ssl.create_default_context(cafile=settings.ca)
        if settings.certificate is not None:
            files = f"daemon.store_certificate {settings.certificate} with daemon.store_key {settings.key}"
            context.load_cert_chain(settings.certificate, settings.key, password="")
    except OSError as error:
        raise StoreError(f"cannot use {files}: {error.strerror}; expected unencrypted PEM") from None
    return context
