"""A partition's journal in etcd. Any daemon may follow it, and only the holder of its leader key can write it."""

import contextlib
import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from makeway_daemon.store.etcd_client import Etcd, Operation, delete, get, put, unchanged
from makeway_daemon.store.etcd_log import PART_BYTES, Log, Mark, Snapshot, Stored, split
from makeway_daemon.store.etcd_roster import leader_key
from makeway_daemon.store.interface import Batch, StoreError, StoreUnavailable

# etcd takes 128 operations in a transaction by default.
_BATCHES_PER_WRITE = 100


class EtcdJournal:
    def __init__(self, etcd: Etcd, partition: str) -> None:
        self._etcd = etcd
        self._partition = partition
        self._log = Log(etcd, partition)
        self._leader_key = leader_key(etcd, partition)
        self._head, self._revision = self._log.head()
        self._term = 0
        self._owns_key = False
        self._draft = Snapshot()
        self._first_time_since_draft: float | None = None
        self._oldest: list[Stored] = []

    @property
    def oldest_seq(self) -> int:
        return self._head.trimmed.last_seq + 1

    @property
    def bytes_since_snapshot(self) -> int:
        return self._head.end.total_bytes - self._head.snapshot.mark.total_bytes

    @property
    def first_time_since_snapshot(self) -> float | None:
        return self._head.first_time_since_snapshot

    @property
    def snapshot_seq(self) -> int:
        return self._head.snapshot.mark.last_seq

    def snapshot(self) -> Iterator[bytes]:
        return self._log.chunks(self._head.snapshot)

    def batches_since_snapshot(self) -> Iterator[Batch]:
        return self._log.between(self._head.snapshot.mark, self._head.end)

    def meta(self) -> bytes | None:
        return self._head.meta

    def follow(self) -> list[Batch]:
        head, revision = self._log.head()
        batches = list(self._log.between(self._head.end, head.end))
        self._head, self._revision = head, revision
        return batches

    def lead(self, term: int) -> None:
        self._term = term

    def start_writing(self) -> None:
        if not self._term:
            self._take_key()
        self._write([])

    def confirm(self) -> None:
        if [entry.mod_revision for entry in self._etcd.read(self._leader_key, keys_only=True)] != [self._term]:
            raise self._deposed()

    def append(self, batch: Batch, meta: bytes | None = None) -> None:
        self.extend([batch], meta)

    def extend(self, batches: Iterable[Batch], meta: bytes | None = None) -> None:
        group: list[Stored] = []
        end, size = self._head.end, 0
        for batch in batches:
            if size >= PART_BYTES or len(group) == _BATCHES_PER_WRITE:
                self._commit(group, None)
                group, size = [], 0
            data = batch.events + batch.private
            end = Mark(end.number + 1, batch.last_seq, end.total_bytes + len(data))
            start, *more = split(zlib.compress(data, 1))
            # These count for nothing until the batch itself is there.
            self._write_parts(self._log.parts_prefix(end.number), more)
            group.append(Stored(end, batch.first_seq, batch.time, len(batch.events), len(data), len(more), start))
            size += len(start)
        if group:
            self._commit(group, meta)

    def begin_snapshot(self) -> None:
        generation = self._head.snapshot.generation + 1
        self._write([delete(self._log.chunk_prefix(generation), self._log.chunk_prefix(generation + 1))])
        self._draft, self._first_time_since_draft = Snapshot(generation, 0, self._head.end), None

    def add_snapshot_chunk(self, chunk: bytes) -> None:
        self._write_parts(self._log.chunk_prefix(self._draft.generation, self._draft.chunks), split(chunk))
        self._draft = replace(self._draft, chunks=self._draft.chunks + 1)

    def finish_snapshot(self) -> None:
        older = delete(self._log.chunk_prefix(0), self._log.chunk_prefix(self._draft.generation))
        self._write([older], snapshot=self._draft, first_time_since_snapshot=self._first_time_since_draft)

    def trim(self, before: float, max_bytes: int) -> bool:
        head, log, count = self._head, self._log, 0
        if not self._oldest and head.trimmed.number < head.snapshot.mark.number:
            page = log.page(head.trimmed.last_seq, head.trimmed.number + 1)
            self._oldest = [replace(stored, start=b"") for stored in page]
        for stored in self._oldest:
            held_from_here = head.end.total_bytes - stored.mark.total_bytes + stored.size
            if stored.mark.number > head.snapshot.mark.number or (
                stored.time >= before and held_from_here <= max_bytes
            ):
                break
            count += 1
        if count:
            last = self._oldest[count - 1].mark
            batches = delete(log.batch_key(0), log.batch_key(last.last_seq, last.number + 1))
            self._write([batches, delete(log.parts_prefix(0), log.parts_prefix(last.number + 1))], trimmed=last)
            del self._oldest[:count]
        return count > 0

    def close(self) -> None:
        if self._owns_key:
            with contextlib.suppress(StoreError):
                self._etcd.transact([delete(self._leader_key)], [unchanged(self._leader_key, self._term)])

    def _take_key(self) -> None:
        """For a writer that is no daemon."""
        key, mark = self._leader_key, os.urandom(16)
        [[entry]] = self._etcd.transact([put(key, mark), get(key)], [unchanged(key, 0)], [get(key)]).found
        if entry.value != mark:
            raise StoreError(f"partition {self._partition} in {self._etcd.settings} is in use by a daemon")
        self._term, self._owns_key = entry.mod_revision, True

    def _commit(self, group: list[Stored], meta: bytes | None) -> None:
        head, key = self._head, self._log.batch_key
        first_time = head.first_time_since_snapshot
        self._write(
            [put(key(one.mark.last_seq, one.mark.number), msgspec.msgpack.encode(one)) for one in group],
            end=group[-1].mark,
            first_time_since_snapshot=group[0].time if first_time is None else first_time,
            meta=head.meta if meta is None else meta,
        )
        if self._first_time_since_draft is None:
            self._first_time_since_draft = group[0].time

    def _write_parts(self, prefix: bytes, parts: list[bytes]) -> None:
        for position, part in enumerate(parts):
            self._write([put(b"%b%08x" % (prefix, position), part)])

    def _write(self, operations: Sequence[Operation], **changes: Any) -> None:
        """The only way in. It takes effect once, and only while this writer leads.

        Each write replaces the head and depends on the one before. So a copy that arrives late does nothing, and a
        repeat after a lost reply learns from the head that the first attempt went through.
        """
        head, key = replace(self._head, term=self._term, writes=self._head.writes + 1, **changes), self._log.head_key
        value, fence = msgspec.msgpack.encode(head), unchanged(self._leader_key, self._term)
        outcome = self._etcd.transact(
            [*operations, put(key, value)], [fence, unchanged(key, self._revision)], [get(key)]
        )
        if outcome.succeeded:
            self._revision = outcome.header.revision
        elif [entry.value for entry in outcome.found[0]] == [value]:
            self._revision = outcome.found[0][0].mod_revision
        else:
            raise self._deposed()
        self._head = head

    def _deposed(self) -> StoreError:
        return StoreUnavailable(f"this daemon no longer leads partition {self._partition}")
