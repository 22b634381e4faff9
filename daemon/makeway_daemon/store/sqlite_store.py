"""The default store: a folder with a journal for each partition, the tokens, and a lock."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from makeway_daemon.store import sqlite_files as files
from makeway_daemon.store.interface import Batch, StoreError
from makeway_daemon.store.sqlite_journal import SqliteJournal, read_batches
from makeway_daemon.store.sqlite_tokens import SqliteTokens

_TOKENS = "tokens.db"
_PARTITIONS = "partitions"


class SqliteStore:
    def __init__(self, state_dir: str) -> None:
        self._folder = Path(state_dir).absolute()
        self.tokens = SqliteTokens(self._folder / _TOKENS)

    @contextmanager
    def claim(self) -> Iterator[None]:
        with files.explained(self._folder):
            files.make_folder(self._folder)
        with files.locked(self._folder / "daemon.lock"):
            self.tokens.all()  # so that damage shows now, and not at the first sign-in
            yield

    def partitions(self) -> list[str]:
        with files.explained(self._folder):
            return sorted(path.stem for path in (self._folder / _PARTITIONS).glob("*.db"))

    def open_journal(self, partition: str) -> SqliteJournal:
        return SqliteJournal(self._journal_path(partition))

    def read(self, partition: str, after: int, max_bytes: int) -> list[Batch]:
        return read_batches(self._journal_path(partition), after, max_bytes)

    def backup(self, destination: str) -> None:
        target = Path(destination).absolute()
        if not (partitions := self.partitions()):
            raise StoreError(f"{self._folder} has no store that this user can read; is --config the daemon's?")
        with files.explained(target):
            if target.exists() and any(target.iterdir()):
                raise StoreError(f"{target} is not empty; a backup needs a new folder")
            # Built aside, so that half a backup is never mistaken for one.
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as scratch:
                files.make_folder(draft := Path(scratch) / "store")
                files.make_folder(draft / _PARTITIONS)
                for source in (*map(self._journal_path, partitions), *self._folder.glob(_TOKENS)):
                    files.copy(source, draft / source.relative_to(self._folder))
                files.sync(draft / _PARTITIONS)
                files.sync(draft)
                draft.rename(target)
            files.sync(target.parent)

    def _journal_path(self, partition: str) -> Path:
        return self._folder / _PARTITIONS / f"{partition}.db"
