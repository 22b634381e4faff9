"""What the service needs of a store. Events, private records and snapshots are opaque bytes here."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

from msgspec import Struct

from makeway_protocol.errors import MakewayError, Unavailable


class StoreError(MakewayError):
    """The store is damaged, newer than this program, in use, or cannot be written."""


class StoreUnavailable(StoreError, Unavailable):
    """A shared store has no quorum, or another daemon has taken over."""


class Overrun(StoreUnavailable):
    """The writer has dropped what a reader was about to read. Open the journal afresh."""


class Batch(NamedTuple):
    """What one commit stores. With no events, `first_seq` is `last_seq` + 1."""

    first_seq: int
    last_seq: int
    time: float
    events: bytes
    private: bytes


class Journal(Protocol):
    """One partition's record, with one writer. Nothing in the store changes before `start_writing`."""

    @property
    def oldest_seq(self) -> int:
        """The first event that is still held, or the next one to come."""

    @property
    def bytes_since_snapshot(self) -> int: ...

    @property
    def first_time_since_snapshot(self) -> float | None: ...

    @property
    def snapshot_seq(self) -> int:
        """The last event that the snapshot covers."""

    def snapshot(self) -> Iterator[bytes]:
        """The chunks of the last finished snapshot."""

    def batches_since_snapshot(self) -> Iterator[Batch]: ...

    def meta(self) -> bytes | None:
        """What `append` was last given as `meta`."""

    def start_writing(self) -> None: ...

    def append(self, batch: Batch, meta: bytes | None = None) -> None:
        """Stores all of it durably or none of it. After an error the journal must be opened afresh."""

    def extend(self, batches: Iterable[Batch], meta: bytes | None = None) -> None:
        """Appends many, faster. After an error some of them may be stored."""

    def confirm(self) -> None:
        """Raises unless this is still the writer. Call it before an answer that needs no commit."""

    def begin_snapshot(self) -> None:
        """Starts a snapshot of the state after the last batch. Batches may be appended while it is written."""

    def add_snapshot_chunk(self, chunk: bytes) -> None: ...

    def finish_snapshot(self) -> None: ...

    def trim(self, before: float, max_bytes: int) -> bool:
        """Drops some batches that the snapshot covers and that are too old or too many. True if it dropped any."""

    def close(self) -> None: ...


class SharedJournal(Journal, Protocol):
    """One that other daemons may be writing."""

    def follow(self) -> list[Batch]:
        """What has been appended since it was opened or last followed."""

    def lead(self, term: int) -> None:
        """Gives it the term of an election. Follow it to its end, and then `start_writing`."""


class Token(Struct, frozen=True):
    """All that is known of a token. Its secret is not kept."""

    id: str
    digest: bytes
    created: float
    user: str
    admin: bool = False
    groups: tuple[str, ...] = ()
    node: str | None = None


class Tokens(Protocol):
    """Safe to use from several threads and processes."""

    def add(self, token: Token) -> None: ...

    def get(self, token_id: str) -> Token | None: ...

    def all(self) -> list[Token]: ...

    def ids(self) -> set[str]: ...

    def remove(self, token_id: str) -> bool: ...


class Store(Protocol):
    @property
    def tokens(self) -> Tokens: ...

    def claim(self) -> AbstractContextManager[None]:
        """Keeps other daemons out."""

    def partitions(self) -> list[str]:
        """Those that have a journal."""

    def open_journal(self, partition: str) -> Journal: ...

    def read(self, partition: str, after: int, max_bytes: int) -> list[Batch]:
        """Batches with events, from the first that is held and ends above `after`, until `max_bytes` are reached.

        It may be called from any thread, and does not hold up the journal's writer.
        """

    def backup(self, destination: str) -> None:
        """Copies the store, while it is in use, to a new folder that can serve as a `state_dir`."""

    def retired(self) -> str | None:
        """Why no daemon may use it, if none may."""

    def retire(self, reason: str | None) -> None: ...

    def clear(self) -> None:
        """Deletes the journals and tokens of a retired store."""
