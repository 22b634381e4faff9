"""Where the daemon keeps what it must not lose. `interface` says what a store does, on SQLite or on etcd."""

from makeway_daemon.store.etcd_settings import EtcdSettings
from makeway_daemon.store.interface import Store
from makeway_daemon.store.sqlite_store import SqliteStore


def open_store(state_dir: str, etcd: EtcdSettings | None = None) -> Store:
    if etcd is None:
        return SqliteStore(state_dir)
    from makeway_daemon.store.etcd_store import EtcdStore  # a daemon on SQLite does not pay for an HTTP client

    return EtcdStore(etcd)
