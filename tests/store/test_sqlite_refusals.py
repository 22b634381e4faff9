"""A file that cannot be trusted is refused, and left as it is."""

import sqlite3
from contextlib import closing

import pytest

from makeway_daemon.store.interface import Batch, StoreError
from tests.support.daemon import files_under


def sql(statement):
    def run(path):
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute(statement)

    return run


def edit(change):
    return lambda path: path.write_bytes(change(path.read_bytes()))


HARMS = {
    "newer": (sql("PRAGMA user_version = 99"), "format version 99, from a newer makeway"),
    "empty": (edit(lambda data: b""), "damaged"),
    "text": (edit(lambda data: b"not a database\n" * 1000), "damaged"),
    "cut short": (edit(lambda data: data[: len(data) // 2]), "damaged"),
    "zeroed pages": (edit(lambda data: data[:8192] + bytes(len(data) - 8192)), "damaged"),
    "changed event": (edit(lambda data: data.replace(b"event7", b"event8", 1)), "batch 7 is missing or has changed"),
    "changed snapshot": (edit(lambda data: data.replace(b"chunk-one", b"chunk-two", 1)), "part 0 of the snapshot"),
    "lost batch": (sql("DELETE FROM batches WHERE number = 6"), "batch 6 is missing"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_refused_and_untouched(sqlite_store, tmp_path, harm):
    with closing(sqlite_store.open_journal("main")) as journal:
        journal.start_writing()
        for seq in range(1, 10):
            journal.append(Batch(seq, seq, 0, f"event{seq}".encode() * 1000, b""))
            if seq == 3:
                journal.begin_snapshot()
                journal.add_snapshot_chunk(b"chunk-one")
                journal.finish_snapshot()
    do_harm, message = HARMS[harm]
    do_harm(tmp_path / "state/partitions/main.db")
    before = files_under(tmp_path)
    with pytest.raises(StoreError, match=message), closing(sqlite_store.open_journal("main")) as journal:
        list(journal.snapshot())
        list(journal.batches_since_snapshot())
    assert files_under(tmp_path) == before
