"""The default store: a folder with a journal for each partition, the tokens, and a lock."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from makeway_daemon.store import sqlite_files as files
from makeway_daemon.store.interface import Batch, StoreError
from makeway_daemon.store.sqlite_journal import SqliteJournal, read_batches
from makeway_daemon.store.sqlite_tokens import SqliteTokens
from makeway_protocol.disk import sync

_TOKENS = "tokens.db"
_PARTITIONS = "partitions"
_RETIRED = "retired"


class SqliteStore:
    def __init__(self, state_dir: str) -> None:
        self._folder = Path(state_dir).absolute()
        self.tokens = SqliteTokens(self._folder / _TOKENS)

    def __str__(self) -> str:
        return str(self._folder)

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
        if not (partitions := self.partitions()):
            raise StoreError(f"{self._folder} has no store that this user can read; is --config the daemon's?")
        with new_folder(destination) as draft:
            files.make_folder(draft / _PARTITIONS)
            for source in (*map(self._journal_path, partitions), *self._folder.glob(_TOKENS)):
                files.copy(source, draft / source.relative_to(self._folder))
            sync(draft / _PARTITIONS)

    def retired(self) -> str | None:
        with files.explained(note := self._folder / _RETIRED):
            return note.read_text("utf-8") if note.exists() else None

    def retire(self, reason: str | None) -> None:
        with files.explained(note := self._folder / _RETIRED):
            if reason is None:
                note.unlink(missing_ok=True)
            else:
                note.write_text(reason, "utf-8")
                sync(note)
            sync(self._folder)

    def clear(self) -> None:
        with files.explained(self._folder):
            for path in (*self._folder.glob(f"{_PARTITIONS}/*.db*"), *self._folder.glob(f"{_TOKENS}*")):
                path.unlink()

    def _journal_path(self, partition: str) -> Path:
        return self._folder / _PARTITIONS / f"{partition}.db"


@contextmanager
def new_folder(destination: str) -> Iterator[Path]:
    """A backup is built aside, so that half of one is never mistaken for a whole."""
    with files.explained(target := Path(destination).absolute()):
        if target.exists() and any(target.iterdir()):
            raise StoreError(f"{target} is not empty; a backup needs a new folder")
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as scratch:
            files.make_folder(draft := Path(scratch) / "store")
            yield draft
            sync(draft)
            draft.rename(target)
        sync(target.parent)
