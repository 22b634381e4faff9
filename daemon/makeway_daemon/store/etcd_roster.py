"""What the daemons on one etcd store tell each other: who is there, who leads what, and the config in force.

roster/members/LEASE   a daemon, for as long as its lease lasts
roster/leaders/NAME    held by the leader's lease; its revision is the term that fences the journal
config
"""

import zlib
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from makeway_daemon.store.etcd_client import Etcd, delete, end_of, get, put, unchanged
from makeway_daemon.store.etcd_log import decode
from makeway_daemon.store.interface import StoreError

_RENEWAL_SECONDS = 0.5


class Member(Struct, frozen=True):
    host: str
    address: str
    config_revision: int
    ready: tuple[str, ...]
    """The partitions that it leads or could take over at once."""


class Seat(NamedTuple):
    lease: int
    term: int


class View(NamedTuple):
    """As of one revision. A member is known by its lease."""

    revision: int = 0
    config_revision: int = 0
    members: dict[int, Member] = {}
    leaders: dict[str, Seat] = {}


class _Lease(Struct, rename="upper"):
    id: int
    ttl: int = 0


class _Renewed(Struct):
    result: _Lease


def leader_key(etcd: Etcd, partition: str) -> bytes:
    return etcd.key(f"roster/leaders/{partition}")


class Roster:
    def __init__(self, etcd: Etcd) -> None:
        self._etcd = etcd
        self._config = etcd.key("config")
        self._members = etcd.key("roster/members/")
        self._leaders = leader_key(etcd, "")

    def view(self) -> View:
        ranges = [get(prefix, end_of(prefix)) for prefix in (self._members, self._leaders)]
        outcome = self._etcd.transact([*ranges, get(self._config, keys_only=True)])
        members, leaders, config = outcome.found
        return View(
            outcome.header.revision,
            config[0].mod_revision if config else 0,
            {entry.lease: decode(entry, Member) for entry in members},
            {one.key.removeprefix(self._leaders).decode(): Seat(one.lease, one.mod_revision) for one in leaders},
        )

    def grant(self) -> int:
        return self._etcd.call("lease/grant", {"TTL": self._etcd.settings.lease}, _Lease).id

    def renew(self, lease: int) -> None:
        self._etcd.call("lease/keepalive", {"ID": str(lease)}, _Renewed, _RENEWAL_SECONDS)

    def revoke(self, lease: int) -> None:
        self._etcd.call("lease/revoke", {"ID": str(lease)}, dict)

    def announce(self, lease: int, member: Member) -> None:
        self._etcd.transact([put(b"%b%x" % (self._members, lease), msgspec.msgpack.encode(member), lease)])

    def elect(self, lease: int, partition: str, config_revision: int) -> int | None:
        """The new term, unless the partition has a leader or the caller's config is out of date."""
        key = leader_key(self._etcd, partition)
        conditions = [unchanged(key, 0), unchanged(self._config, config_revision)]
        outcome = self._etcd.transact([put(key, b"", lease)], conditions)
        return outcome.header.revision if outcome.succeeded else None

    def seize(self, lease: int, partition: str) -> int:
        """Fences whoever leads, and returns the new term."""
        return self._etcd.transact([put(leader_key(self._etcd, partition), b"", lease)]).header.revision

    def resign(self, partition: str, term: int) -> None:
        key = leader_key(self._etcd, partition)
        self._etcd.transact([delete(key)], [unchanged(key, term)])

    def config(self) -> tuple[dict[str, Any], int]:
        """With its revision."""
        if not (found := self._etcd.read(self._config)):
            raise StoreError(f"{self._etcd.settings} has lost its config")
        return msgspec.json.decode(zlib.decompress(found[0].value)), found[0].mod_revision

    def publish(self, config: dict[str, Any], replaces: int, terms: dict[str, int]) -> int | None:
        """The new revision, unless another config came first or one of the `terms` has ended."""
        key, value = self._config, zlib.compress(msgspec.json.encode(config))
        conditions = [unchanged(leader_key(self._etcd, partition), term) for partition, term in terms.items()]
        writes = [put(key, value), get(key)]
        [found] = self._etcd.transact(writes, [unchanged(key, replaces), *conditions], [get(key)]).found
        # Judged by the value, since this may be the repeat of a write that went through.
        return found[0].mod_revision if found and found[0].value == value else None

    def compact(self, revision: int) -> None:
        """Without this, etcd keeps every value that was ever replaced or deleted."""
        try:
            self._etcd.call("kv/compaction", {"revision": str(revision)}, dict)
        except StoreError as error:
            if "has been compacted" not in error.message:
                raise
