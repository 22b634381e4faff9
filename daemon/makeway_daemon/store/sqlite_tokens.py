"""Tokens in an SQLite file, which the daemon and `makeway token` share."""

from contextlib import closing
from pathlib import Path
from typing import Any

import msgspec

from makeway_daemon.store import sqlite_files as files
from makeway_daemon.store.interface import Token


class SqliteTokens:
    def __init__(self, path: Path) -> None:
        self._path = path

    def add(self, token: Token) -> None:
        with files.explained(self._path):
            if not self._path.exists():
                files.make_folder(self._path.parent)
                files.create(self._path, "CREATE TABLE tokens (id TEXT PRIMARY KEY, token BLOB)")
        self._query("INSERT INTO tokens VALUES (?, ?)", token.id, msgspec.msgpack.encode(token))

    def get(self, token_id: str) -> Token | None:
        return next(iter(self._decode(self._query("SELECT token FROM tokens WHERE id = ?", token_id))), None)

    def all(self) -> list[Token]:
        return self._decode(self._query("SELECT token FROM tokens ORDER BY rowid"))

    def ids(self) -> set[str]:
        return set(self._query("SELECT id FROM tokens"))

    def remove(self, token_id: str) -> bool:
        known = self.get(token_id) is not None
        self._query("DELETE FROM tokens WHERE id = ?", token_id)
        return known

    def _decode(self, rows: list[bytes]) -> list[Token]:
        try:
            return [msgspec.msgpack.decode(row, type=Token) for row in rows]
        except msgspec.DecodeError as error:
            raise files.damaged(self._path, error) from None

    def _query(self, query: str, *values: object) -> list[Any]:
        with files.explained(self._path):
            if not self._path.exists():
                return []
            with closing(files.connect(self._path, "mode=rw")) as database:
                return [row[0] for row in database.execute(query, values)]
