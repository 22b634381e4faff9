"""What every SQLite file of the store has in common: how it is created, recognised, locked and copied."""

import fcntl
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from makeway_daemon.store.interface import StoreError
from makeway_protocol.disk import sync

FORMAT_VERSION = 1
_APPLICATION_ID = int.from_bytes(b"mkwy")
# A daemon that was just killed takes a moment to let go.
_LOCK_PATIENCE = 2.0


def damaged(path: Path, sign: object) -> StoreError:
    return StoreError(f"{path} is damaged ({sign}); restore it from a backup")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"cannot use {path}: {error.strerror}") from None
    except sqlite3.Error as error:
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise damaged(path, error) from None
        raise StoreError(f"cannot use {path}: {error}") from None


def connect(path: Path, mode: str) -> sqlite3.Connection:
    """An existing file of this format, in autocommit. `mode` is the query of an SQLite URI."""
    database = sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True, isolation_level=None)
    try:
        if database.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise damaged(path, "it is empty, or not a makeway store")
        if (version := database.execute("PRAGMA user_version").fetchone()[0]) > FORMAT_VERSION:
            raise StoreError(
                f"{path} has format version {version}, from a newer makeway; this one reads up to {FORMAT_VERSION}"
            )
        database.execute("PRAGMA synchronous = FULL")
    except BaseException:
        database.close()
        raise
    return database


def check_pages(database: sqlite3.Connection, path: Path) -> None:
    if (verdict := database.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
        raise damaged(path, verdict.splitlines()[-1])


def create(path: Path, schema: str) -> None:
    """The file appears whole or not at all, so an empty one is known to be damage."""
    with tempfile.NamedTemporaryFile(dir=path.parent, suffix=".new") as draft:
        with closing(sqlite3.connect(draft.name)) as database:
            marks = f"PRAGMA application_id = {_APPLICATION_ID}; PRAGMA user_version = {FORMAT_VERSION}"
            database.executescript(f"BEGIN; {marks}; {schema}; COMMIT")
        try:
            os.link(draft.name, path)
        except FileExistsError:
            return
    sync(path.parent)


def copy(source: Path, destination: Path) -> None:
    """As of one moment, even while the source is written."""
    with explained(destination):
        destination.touch(0o600, exist_ok=False)
        with explained(source):
            database = connect(source, "mode=ro")
        with closing(database), closing(sqlite3.connect(destination)) as duplicate:
            database.backup(duplicate)
            check_pages(duplicate, source)


def make_folder(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(0o700, parents=True, exist_ok=True)
        sync(path.parent)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """The kernel lets go of the lock when its holder dies."""
    with explained(path):
        file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "rb+")
    with file:
        deadline = time.monotonic() + _LOCK_PATIENCE
        while True:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise StoreError(f"{path.parent} is in use by another makeway daemon") from None
                time.sleep(0.02)
        yield
