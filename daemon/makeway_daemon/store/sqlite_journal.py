"""A partition's journal in an SQLite file: a row for each batch, and the chunks of a snapshot."""

import sqlite3
import zlib
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from makeway_daemon.store import sqlite_files as files
from makeway_daemon.store.interface import Batch
from makeway_protocol.disk import sync

# No index but the row number: each one would cost every commit another page.
_SCHEMA = """
CREATE TABLE batches (
    number INTEGER PRIMARY KEY, total_bytes INTEGER, checksum INTEGER,
    first_seq INTEGER, last_seq INTEGER, time REAL, events BLOB, private BLOB
);
CREATE TABLE chunks (
    generation INTEGER, position INTEGER, checksum INTEGER, data BLOB, PRIMARY KEY (generation, position)
);
CREATE TABLE snapshot (generation INTEGER, chunks INTEGER, number INTEGER, last_seq INTEGER, total_bytes INTEGER);
INSERT INTO snapshot VALUES (0, 0, 0, 0, 0);
CREATE TABLE meta (value BLOB);
INSERT INTO meta VALUES (NULL)
"""
_APPEND = "INSERT INTO batches VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
_BATCHES_FROM = (
    "SELECT number, checksum, first_seq, last_seq, time, events, private FROM batches WHERE number >= ? ORDER BY number"
)
_OLDEST_BATCHES = """
SELECT number, time, total_bytes, length(events) + length(private) FROM batches
WHERE number <= ? ORDER BY number LIMIT ?
"""
# One step of trimming takes a few milliseconds.
_TRIM_ROWS = 2_000
_TRIM_BYTES = 4 * 2**20
_USUAL_LOG_BYTES = 4 * 2**20


class _Mark(NamedTuple):
    """The place after a batch. `total_bytes` counts from the first batch ever."""

    number: int = 0
    last_seq: int = 0
    total_bytes: int = 0


class _Snapshot(NamedTuple):
    generation: int = 0
    chunks: int = 0
    mark: _Mark = _Mark()


class SqliteJournal:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._write_ahead_log = Path(f"{path}-wal")
        self._lock = ExitStack()
        self._snapshot = self._draft = _Snapshot()
        self._end = _Mark()
        self.oldest_seq = 1
        self.first_time_since_snapshot: float | None = None
        self._first_time_since_draft: float | None = None
        self._database = sqlite3.connect(":memory:")
        self._database.executescript(_SCHEMA)
        self._exists = path.exists()
        if self._exists:
            try:
                self._inspect()
            except BaseException:
                self.close()
                raise

    def _inspect(self) -> None:
        self._lock.enter_context(files.locked(self._path.with_suffix(".lock")))
        with files.explained(self._path):
            # Even a read-only connection would create the write-ahead log if there is none.
            self._reconnect("mode=ro" if self._write_ahead_log.exists() else "immutable=1")
            files.check_pages(self._database, self._path)
            if (row := self._one("SELECT * FROM snapshot")) is None:
                raise files.damaged(self._path, "the snapshot's entry is missing")
            self._snapshot = _Snapshot(row[0], row[1], _Mark(*row[2:]))
            last = self._one("SELECT number, last_seq, total_bytes FROM batches ORDER BY number DESC LIMIT 1")
            self._end = _Mark(*last) if last else self._snapshot.mark
            first = self._one("SELECT time FROM batches WHERE number = ?", self._snapshot.mark.number + 1)
            self.first_time_since_snapshot = first and first[0]
            self._find_oldest()

    @property
    def bytes_since_snapshot(self) -> int:
        return self._end.total_bytes - self._snapshot.mark.total_bytes

    @property
    def snapshot_seq(self) -> int:
        return self._snapshot.mark.last_seq

    def snapshot(self) -> Iterator[bytes]:
        query = "SELECT checksum, data FROM chunks WHERE generation = ? AND position = ?"
        with files.explained(self._path):
            for position in range(self._snapshot.chunks):
                row = self._one(query, self._snapshot.generation, position)
                if row is None or not isinstance(row[1], bytes) or row[0] != zlib.crc32(row[1]):
                    raise files.damaged(self._path, f"part {position} of the snapshot is missing or has changed")
                yield row[1]

    def batches_since_snapshot(self) -> Iterator[Batch]:
        with files.explained(self._path):
            yield from _batches_from(self._database, self._path, self._snapshot.mark.number + 1)

    def meta(self) -> bytes | None:
        with files.explained(self._path):
            value: bytes | None = self._one("SELECT value FROM meta")[0]
        return value

    def start_writing(self) -> None:
        with files.explained(self._path):
            if not self._exists:
                files.make_folder(self._path.parent)
                self._lock.enter_context(files.locked(self._path.with_suffix(".lock")))
                files.create(self._path, _SCHEMA)
            self._reconnect("mode=rw")
            self._database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA secure_delete = FAST; PRAGMA cache_size = -512;"
                f"PRAGMA journal_size_limit = {16 * 2**20}"
            )
            self._one("SELECT * FROM meta")  # the first read creates the log
            # A commit that makes the file longer takes a third longer to sync. SQLite ignores zeros at its end.
            with suppress(OSError), self._write_ahead_log.open("ab", buffering=0) as log:
                log.write(bytes(max(_USUAL_LOG_BYTES - log.tell(), 0)))
            # The last writer may have died between writing a batch and syncing it.
            sync(self._write_ahead_log)

    def append(self, batch: Batch, meta: bytes | None = None) -> None:
        size = len(batch.events) + len(batch.private)
        end = _Mark(self._end.number + 1, batch.last_seq, self._end.total_bytes + size)
        row = (end.number, end.total_bytes, _checksum(batch), *batch)
        if meta is None:
            with files.explained(self._path):
                self._database.execute(_APPEND, row)
        else:
            with self._transaction() as database:
                database.execute(_APPEND, row)
                database.execute("UPDATE meta SET value = ?", (meta,))
        self._end = end
        if self.first_time_since_snapshot is None:
            self.first_time_since_snapshot = batch.time
        if self._first_time_since_draft is None:
            self._first_time_since_draft = batch.time

    def extend(self, batches: Iterable[Batch], meta: bytes | None = None) -> None:
        with self._transaction() as database:
            for batch in batches:
                self.append(batch)
            database.execute("UPDATE meta SET value = coalesce(?, value)", (meta,))

    def confirm(self) -> None:
        """The lock on the file cannot be lost."""

    def begin_snapshot(self) -> None:
        with self._transaction() as database:
            database.execute("DELETE FROM chunks WHERE generation > ?", (self._snapshot.generation,))
        self._draft = _Snapshot(self._snapshot.generation + 1, 0, self._end)
        self._first_time_since_draft = None

    def add_snapshot_chunk(self, chunk: bytes) -> None:
        row = (self._draft.generation, self._draft.chunks, zlib.crc32(chunk), chunk)
        with self._transaction() as database:
            database.execute("INSERT INTO chunks VALUES (?, ?, ?, ?)", row)
        self._draft = self._draft._replace(chunks=self._draft.chunks + 1)

    def finish_snapshot(self) -> None:
        generation, chunks, mark = self._draft
        with self._transaction() as database:
            database.execute("DELETE FROM snapshot")
            database.execute("INSERT INTO snapshot VALUES (?, ?, ?, ?, ?)", (generation, chunks, *mark))
            database.execute("DELETE FROM chunks WHERE generation < ?", (generation,))
        self._snapshot = self._draft
        self.first_time_since_snapshot = self._first_time_since_draft

    def trim(self, before: float, max_bytes: int) -> bool:
        last, dropped = 0, 0
        with self._transaction() as database:
            with closing(database.execute(_OLDEST_BATCHES, (self._snapshot.mark.number, _TRIM_ROWS))) as rows:
                for number, time, total_bytes, size in rows:
                    held_from_here = self._end.total_bytes - total_bytes + size
                    if dropped >= _TRIM_BYTES or (time >= before and held_from_here <= max_bytes):
                        break
                    last, dropped = number, dropped + size
            if last:
                database.execute("DELETE FROM batches WHERE number <= ?", (last,))
                self._find_oldest()
        return last > 0

    def close(self) -> None:
        self._database.close()
        self._lock.close()

    def _reconnect(self, mode: str) -> None:
        self._database.close()
        self._database = files.connect(self._path, mode)

    def _find_oldest(self) -> None:
        first = self._one("SELECT first_seq FROM batches ORDER BY number LIMIT 1")
        self.oldest_seq = first[0] if first else self._end.last_seq + 1

    def _one(self, query: str, *values: object) -> Any:
        return self._database.execute(query, values).fetchone()

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with files.explained(self._path), self._database as database:
            database.execute("BEGIN")
            yield database


def read_batches(path: Path, after: int, max_bytes: int) -> list[Batch]:
    found = []
    with files.explained(path), closing(files.connect(path, "mode=ro")) as database:
        database.execute("BEGIN")
        query = "SELECT last_seq FROM batches WHERE number >= ? ORDER BY number LIMIT 1"
        start = _search(database, lambda number: database.execute(query, (number,)).fetchone()[0] > after)
        for batch in _batches_from(database, path, start):
            if batch.first_seq <= batch.last_seq:
                found.append(batch)
                if (max_bytes := max_bytes - len(batch.events)) <= 0:
                    break
    return found


def _search(database: sqlite3.Connection, reached: Callable[[int], bool]) -> int:
    """The number of the first batch that has `reached`, which holds for all after it."""
    query = "SELECT (SELECT min(number) FROM batches), (SELECT max(number) FROM batches)"
    first, last = database.execute(query).fetchone()
    return 0 if first is None else int(first) + bisect_left(range(first, last + 1), True, key=reached)


def _batches_from(database: sqlite3.Connection, path: Path, start: int) -> Iterator[Batch]:
    for expected, (number, checksum, *fields) in enumerate(database.execute(_BATCHES_FROM, (start,)), start):
        batch = Batch(*fields)
        intact = isinstance(batch.events, bytes) and isinstance(batch.private, bytes) and checksum == _checksum(batch)
        if number != expected or not intact:
            raise files.damaged(path, f"batch {expected} is missing or has changed")
        yield batch


def _checksum(batch: Batch) -> int:
    seqs = zlib.crc32(f"{batch.first_seq}-{batch.last_seq}".encode())
    return zlib.crc32(batch.private, zlib.crc32(batch.events, seqs))
