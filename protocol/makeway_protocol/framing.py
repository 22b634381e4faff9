"""Cuts a stream into whole msgpack values, without building any of them."""

import math
from collections.abc import Iterator

import msgpack

from makeway_protocol.errors import Invalid, LimitExceeded


class Splitter:
    def __init__(self, max_bytes: float = math.inf) -> None:
        self.max_bytes = max_bytes
        self._unpacker: msgpack.Unpacker | None = None
        self._fed = 0
        self._partial = bytearray()

    @property
    def pending_bytes(self) -> int:
        """The size so far of a message that is not whole yet."""
        return len(self._partial)

    def feed(self, data: bytes) -> Iterator[bytes]:
        """The messages that `data` completes. After an error the stream cannot be read on."""
        if (unpacker := self._unpacker) is None:
            unpacker = self._unpacker = msgpack.Unpacker(read_size=2**12, max_buffer_size=0)
            self._fed = 0
        unpacker.feed(data)
        before, start, self._fed = self._fed, 0, self._fed + len(data)
        while start < len(data):
            try:
                unpacker.skip()
            except msgpack.OutOfData:
                self._partial += data[start:]
                self._check_size(len(self._partial))
                return
            except msgpack.StackError:
                raise LimitExceeded("a message is nested too deeply") from None
            except ValueError:
                raise Invalid("the stream is not msgpack") from None
            end = unpacker.tell() - before
            message, start = data[start:end], end
            if self._partial:
                message, self._partial = bytes(self._partial + message), bytearray()
            if len(message) > self.max_bytes:
                self._check_size(len(message))
            yield message
        # An Unpacker takes 40 kB, so an idle connection keeps none.
        self._unpacker = None if not self._partial else unpacker

    def _check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise LimitExceeded(f"a message is longer than {self.max_bytes} bytes")
