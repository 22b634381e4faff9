"""What the front process and a partition's worker say to each other. Only these bytes cross between them."""

from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

from makeway_daemon.config import DaemonSettings
from makeway_daemon.core.access import Caller
from makeway_protocol.results import Forecast

T = TypeVar("T")
WireError = tuple[str, str, dict[str, Any]]

_HEADER = 4
_encoder = msgspec.msgpack.Encoder()


class _Frame(Struct, array_like=True, tag=True, gc=False):
    pass


class Call(_Frame):
    """Requests of one connection, as a msgpack array. The answer is their replies, end to end."""

    ticket: int
    caller: Caller
    requests: bytes


class Check(_Frame):
    """Whether the partition could take this table, or with None be dropped. Answered with a Verdict."""

    ticket: int
    table: dict[str, Any] | None
    rehearse: bool = False


class Configure(_Frame):
    """The first one also ends the recovery and starts the service. The answer is empty."""

    ticket: int
    table: dict[str, Any]
    daemon: DaemonSettings


class Lead(_Frame):
    """On a shared store this, and not Configure, starts the service. It has no answer."""

    term: int


class CatchUp(_Frame):
    """Answered, with nothing, after every event that was stored when it was sent."""

    ticket: int


class Committed(_Frame):
    """Events that are now stored, and answers by ticket. An idle worker sends an empty one as a sign of life."""

    oldest_seq: int
    first_seq: int
    last_seq: int
    events: bytes
    answers: list[tuple[int, bytes]]


class LogLines(_Frame):
    text: str


class Failed(_Frame):
    """A worker's last words. Only a bug has a `trace`."""

    error: WireError
    trace: str | None = None


class Verdict(Struct):
    refusal: WireError | None = None
    forecast: list[Forecast] = []


ToWorker = Call | Check | Configure | Lead | CatchUp
ToFront = Committed | LogLines | Failed


def frame(message: object) -> bytearray:
    buffer = bytearray(_HEADER)
    _encoder.encode_into(message, buffer, _HEADER)
    buffer[:_HEADER] = (len(buffer) - _HEADER).to_bytes(_HEADER)
    return buffer


class FrameReader(Generic[T]):
    def __init__(self, kind: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(kind).decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[T]:
        buffer = self._buffer
        buffer += data
        messages = []
        while len(buffer) >= (end := _HEADER + int.from_bytes(buffer[:_HEADER])):
            messages.append(self._decode(buffer[_HEADER:end]))
            del buffer[:end]
        return messages
