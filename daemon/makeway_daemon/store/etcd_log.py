"""How a partition's journal lies in etcd, and how it is read. This is a stored format.

heads/NAME                        where the journal stands; every write replaces it
journals/NAME/log/SEQ-NUMBER      a batch, by its last event and its number
journals/NAME/parts/NUMBER/PART   the rest of a batch that is too large for one request
journals/NAME/snapshots/GENERATION/CHUNK/PART
"""

import zlib
from collections.abc import Iterator
from typing import TypeVar

import msgspec
from msgspec import Struct

from makeway_daemon.store.etcd_client import Entry, Etcd, end_of
from makeway_daemon.store.interface import Batch, Overrun, StoreError

T = TypeVar("T")

FORMAT_VERSION = 1
# etcd takes 1.5 MiB in a request by default.
PART_BYTES = 2**19
_PAGE_BATCHES = 512
_PAGE_EVENTS = 8_192


class Mark(Struct, array_like=True, frozen=True):
    """The place after a batch. `total_bytes` counts from the first batch ever, before compression."""

    number: int = 0
    last_seq: int = 0
    total_bytes: int = 0


class Snapshot(Struct, array_like=True, frozen=True):
    generation: int = 0
    chunks: int = 0
    mark: Mark = Mark()


class Head(Struct, array_like=True, frozen=True):
    """`term` and `writes` tell any two writes apart."""

    version: int = FORMAT_VERSION
    term: int = 0
    writes: int = 0
    end: Mark = Mark()
    snapshot: Snapshot = Snapshot()
    trimmed: Mark = Mark()
    first_time_since_snapshot: float | None = None
    meta: bytes | None = None


class Stored(Struct, array_like=True, frozen=True):
    """A batch. `start` is the first part of its events and private records, compressed together."""

    mark: Mark
    first_seq: int
    time: float
    event_bytes: int
    size: int
    more_parts: int
    start: bytes


def decode(entry: Entry, kind: type[T]) -> T:
    try:
        return msgspec.msgpack.decode(entry.value, type=kind)
    except msgspec.DecodeError as error:
        key = entry.key.decode(errors="replace")
        raise StoreError(f"etcd's key {key} is damaged ({error}); restore the store from a backup") from None


def split(data: bytes) -> list[bytes]:
    return [data[start : start + PART_BYTES] for start in range(0, max(len(data), 1), PART_BYTES)]


class Log:
    def __init__(self, etcd: Etcd, partition: str) -> None:
        self.head_key = etcd.key(f"heads/{partition}")
        self._etcd = etcd
        self._partition = partition
        self._root = etcd.key(f"journals/{partition}/")

    def batch_key(self, last_seq: int, number: int = 0) -> bytes:
        return b"%blog/%016x-%016x" % (self._root, last_seq, number)

    def parts_prefix(self, number: int) -> bytes:
        return b"%bparts/%016x/" % (self._root, number)

    def chunk_prefix(self, generation: int, chunk: int = 0) -> bytes:
        return b"%bsnapshots/%016x/%08x/" % (self._root, generation, chunk)

    def head(self) -> tuple[Head, int]:
        """With its revision, which is 0 if the journal has never been written."""
        if not (found := self._etcd.read(self.head_key)):
            return Head(), 0
        if (version := decode(found[0], _Versioned).version) > FORMAT_VERSION:
            raise StoreError(
                f"partition {self._partition} in {self._etcd.settings} has format version {version}, "
                f"from a newer makeway; this one reads up to {FORMAT_VERSION}"
            )
        return decode(found[0], Head), found[0].mod_revision

    def page(self, last_seq: int, number: int = 0) -> list[Stored]:
        """Some batches from this place on. etcd walks all keys of a range whatever the limit, so the range is short."""
        start = self.batch_key(last_seq, number)
        found = self._etcd.read(start, self.batch_key(last_seq + _PAGE_EVENTS), _PAGE_BATCHES)
        found = found or self._etcd.read(start, end_of(self._root + b"log/"), 1)
        return [decode(entry, Stored) for entry in found]

    def between(self, start: Mark, end: Mark) -> Iterator[Batch]:
        while start.number < end.number:
            page = self.page(start.last_seq, start.number + 1)[: end.number - start.number]
            if not page or (page[0].mark.number, page[-1].mark.number) != (start.number + 1, start.number + len(page)):
                raise self._missing(f"batch {start.number + 1}")
            yield from map(self.unpack, page)
            start = page[-1].mark

    def unpack(self, stored: Stored) -> Batch:
        more = self._etcd.under(self.parts_prefix(stored.mark.number)) if stored.more_parts else []
        if len(more) < stored.more_parts:
            raise self._missing(f"batch {stored.mark.number}")
        try:
            data = zlib.decompress(b"".join([stored.start, *(part.value for part in more[: stored.more_parts])]))
        except zlib.error as error:
            raise StoreError(f"batch {stored.mark.number} of partition {self._partition} is damaged: {error}") from None
        events, private = data[: stored.event_bytes], data[stored.event_bytes :]
        return Batch(stored.first_seq, stored.mark.last_seq, stored.time, events, private)

    def chunks(self, snapshot: Snapshot) -> Iterator[bytes]:
        for position in range(snapshot.chunks):
            if not (parts := self._etcd.under(self.chunk_prefix(snapshot.generation, position))):
                raise self._missing(f"part {position} of the snapshot")
            yield b"".join(part.value for part in parts)

    def _missing(self, what: str) -> StoreError:
        message = f"{what} of partition {self._partition} is gone: it was just trimmed, or is lost"
        return Overrun(message)


class _Versioned(Struct, array_like=True):
    version: int
