"""The daemon's side of msgpack-RPC: requests into typed parameters, and replies and notifications into bytes."""

from collections.abc import Sequence
from types import GenericAlias
from typing import Any, Literal, TypeVar

import msgpack
import msgspec
from msgspec import Raw, Struct

from makeway_protocol.control import CONTROLS
from makeway_protocol.errors import Invalid, MakewayError, shown
from makeway_protocol.requests import METHODS
from makeway_protocol.validation import convert

T = TypeVar("T")

# Besides its own errors, msgspec lets through those of bad UTF-8, odd map keys, timestamps and deep nesting.
UNREADABLE = (msgspec.DecodeError, ValueError, TypeError, OverflowError, RecursionError)
# Wording an error takes the parameters as plain objects, which for a huge message would stall the partition.
_LARGEST_EXPLAINED = 2**20

_KINDS: list[Any] = [*METHODS.values(), *CONTROLS.values()]
_DECODERS = {kind: msgspec.msgpack.Decoder(GenericAlias(tuple, kind)).decode for kind in _KINDS}

READS = frozenset(name for name in METHODS if name.startswith(("get_", "list_", "why")))

encode = msgspec.msgpack.Encoder().encode


class Envelope(Struct, array_like=True, forbid_unknown_fields=True, gc=False):
    kind: Literal[0]
    id: int
    method: str
    params: Raw = Raw(b"\x90")


def parse_params(params: Raw, kind: type[T]) -> T:
    try:
        request: T = _DECODERS[kind](params)[0]
    except UNREADABLE as error:
        return _explain(params, kind, error)
    return request


def _explain(params: Raw, kind: type[T], error: Exception) -> T:
    """Raises Invalid, unless the parameters were only left out and none is needed."""
    if len(params) <= _LARGEST_EXPLAINED:
        try:
            plain = msgspec.msgpack.decode(params)
            if plain in (None, [], [None], [[]]):
                return convert({}, kind)
            if not isinstance(plain, list) or len(plain) != 1:
                raise Invalid(f"params is {shown(plain)}: expected a list that holds one map", {"field": "params"})
            convert(plain[0], kind)
        except UNREADABLE:
            pass
    raise Invalid(f"the parameters cannot be read: {str(error)[:300]!r}", {"field": "params"})


def id_of(request: bytes) -> int:
    """Reads nothing after the id, so it cannot fail on a request that has been read before."""
    unpacker = msgpack.Unpacker(read_size=64)
    unpacker.feed(request[:32])
    unpacker.read_array_header()
    unpacker.skip()
    return int(unpacker.unpack())


def reply(request_id: int, result: object) -> bytes:
    return encode((1, request_id, None, result))


def refusal(request_id: int, error: MakewayError) -> bytes:
    return encode((1, request_id, error.to_wire(), None))


def notification(method: str, params: object) -> bytes:
    return encode((2, method, params))


def array_of(items: Sequence[bytes]) -> bytes:
    """A msgpack array of items that are encoded already."""
    return b"".join((b"\xdd", len(items).to_bytes(4), *items))
