"""The client's side of msgpack-RPC, with no I/O: requests to bytes, and bytes to replies and events."""

from functools import cache
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from makeway.errors import Unreachable
from makeway_protocol import limits
from makeway_protocol.control import CONTROLS
from makeway_protocol.errors import Invalid, LimitExceeded, MakewayError, from_wire
from makeway_protocol.framing import Splitter
from makeway_protocol.requests import METHODS, Message

R = TypeVar("R")

_METHOD_NAMES: dict[type[Message], str] = {kind: name for name, kind in (METHODS | CONTROLS).items()}


class Reply(Struct, tag=1, array_like=True, gc=False):
    id: int
    error: tuple[str, str, dict[str, Any] | None] | None
    result: Raw

    def outcome(self, kind: type[R]) -> R | MakewayError:
        return from_wire(*self.error) if self.error else decode(self.result, kind)


class Notification(Struct, tag=2, array_like=True, gc=False):
    method: str
    params: Raw

    def as_error(self) -> MakewayError:
        return from_wire(*decode(self.params, tuple[str, str, dict[str, Any] | None]))


_encode = msgspec.msgpack.Encoder().encode
_decode_message = msgspec.msgpack.Decoder(Reply | Notification).decode


def encode_request(number: int, request: Message) -> bytes:
    try:
        data = _encode((0, number, _METHOD_NAMES[type(request)], (request,)))
    except (UnicodeEncodeError, OverflowError, TypeError) as error:
        raise Invalid(f"the request cannot be sent: {error}") from None
    if len(data) > limits.MESSAGE_BYTES:
        raise LimitExceeded(f"the request is {len(data):,} bytes: expected at most {limits.MESSAGE_BYTES:,}")
    return data


@cache
def _decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)


def decode(data: Raw, kind: type[R]) -> R:
    try:
        result: R = _decoder(kind).decode(data)  # type: ignore[arg-type]
    except msgspec.DecodeError as error:
        raise MakewayError(f"this client cannot read the daemon's answer ({error}); are both up to date?") from None
    return result


class MessageReader:
    """Cuts a stream of bytes into messages."""

    def __init__(self) -> None:
        self._splitter = Splitter()

    def feed(self, chunk: bytes) -> list[Reply | Notification]:
        try:
            return list(map(_decode_message, self._splitter.feed(chunk)))
        except (MakewayError, msgspec.DecodeError):
            raise Unreachable("what answers there is not a makeway daemon") from None
