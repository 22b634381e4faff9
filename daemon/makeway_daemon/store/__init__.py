"""Where the daemon keeps what it must not lose. `interface` says what a store does; the rest is SQLite."""

from makeway_daemon.store.interface import Store
from makeway_daemon.store.sqlite_store import SqliteStore


def open_store(state_dir: str) -> Store:
    return SqliteStore(state_dir)
