"""The store that several daemons share: all keys under one prefix of an etcd cluster."""

import contextlib
from contextlib import AbstractContextManager

import msgspec

from makeway_daemon.store.copying import copy_store
from makeway_daemon.store.etcd_client import Etcd, delete, end_of, put
from makeway_daemon.store.etcd_journal import EtcdJournal
from makeway_daemon.store.etcd_log import Log, decode
from makeway_daemon.store.etcd_roster import Roster
from makeway_daemon.store.etcd_settings import EtcdSettings
from makeway_daemon.store.interface import Batch, StoreError, Token
from makeway_daemon.store.sqlite_store import SqliteStore, new_folder


class EtcdTokens:
    def __init__(self, etcd: Etcd) -> None:
        self._etcd = etcd
        self._prefix = etcd.key("tokens/")

    def add(self, token: Token) -> None:
        self._etcd.transact([put(self._prefix + token.id.encode(), msgspec.msgpack.encode(token))])

    def get(self, token_id: str) -> Token | None:
        return next((decode(entry, Token) for entry in self._etcd.read(self._prefix + token_id.encode())), None)

    def all(self) -> list[Token]:
        return sorted((decode(entry, Token) for entry in self._etcd.under(self._prefix)), key=lambda one: one.created)

    def ids(self) -> set[str]:
        return set(_names(self._etcd, self._prefix))

    def remove(self, token_id: str) -> bool:
        known = self.get(token_id) is not None
        self._etcd.transact([delete(self._prefix + token_id.encode())])
        return known


class EtcdStore:
    def __init__(self, settings: EtcdSettings) -> None:
        self.etcd = Etcd(settings)
        self.tokens = EtcdTokens(self.etcd)
        self.roster = Roster(self.etcd)
        self._retired = self.etcd.key("retired")

    def __str__(self) -> str:
        return str(self.etcd.settings)

    def claim(self) -> AbstractContextManager[None]:
        """Daemons share this store, so it only makes sure that none is there now."""
        if members := self.roster.view().members.values():
            daemons = ", ".join(f"{member.address} on {member.host}" for member in members)
            raise StoreError(f"{self} is in use by {daemons}; stop every daemon first")
        return contextlib.nullcontext()

    def partitions(self) -> list[str]:
        return _names(self.etcd, self.etcd.key("heads/"))

    def open_journal(self, partition: str) -> EtcdJournal:
        return EtcdJournal(self.etcd, partition)

    def read(self, partition: str, after: int, max_bytes: int) -> list[Batch]:
        log, found = Log(self.etcd, partition), list[Batch]()
        page = log.page(after + 1)
        while page:
            for stored in page:
                if found and stored.first_seq > found[-1].last_seq + 1:
                    return found  # trimmed between two pages
                if stored.first_seq <= stored.mark.last_seq:
                    found.append(log.unpack(stored))
                    if (max_bytes := max_bytes - stored.event_bytes) <= 0:
                        return found
            page = log.page(page[-1].mark.last_seq + 1)
        return found

    def backup(self, destination: str) -> None:
        if not self.partitions():
            raise StoreError(f"{self} holds no store; is --config the daemon's?")
        with new_folder(destination) as draft:
            copy_store(self, SqliteStore(str(draft)))

    def retired(self) -> str | None:
        return next((entry.value.decode() for entry in self.etcd.read(self._retired)), None)

    def retire(self, reason: str | None) -> None:
        self.etcd.transact([delete(self._retired) if reason is None else put(self._retired, reason.encode())])

    def clear(self) -> None:
        prefixes = [self.etcd.key(f"{name}/") for name in ("heads", "journals", "tokens", "roster")]
        self.etcd.transact([delete(self.etcd.key("config")), *(delete(one, end_of(one)) for one in prefixes)])


def _names(etcd: Etcd, prefix: bytes) -> list[str]:
    return [entry.key.removeprefix(prefix).decode() for entry in etcd.under(prefix, keys_only=True)]
