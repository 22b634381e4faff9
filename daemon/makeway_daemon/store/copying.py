"""Copies and moves between stores of any kind."""

import sys
from collections import deque
from contextlib import closing

from makeway_daemon.store.interface import Batch, Journal, Store, StoreError

_READ_BYTES = 4 * 2**20
_NOTHING = b"\x90"  # an empty msgpack array


def move_store(source: Store, destination: Store, history_bytes: int) -> list[str]:
    """Returns the partitions. If it is cut short the source still serves, and it can be run again."""
    with source.claim(), destination.claim():
        if reason := source.retired():
            raise StoreError(f"{source} cannot be moved: {reason}")
        if not (partitions := source.partitions()):
            raise StoreError(f"{source} holds no store that this user can read")
        if not destination.retired() and (destination.partitions() or destination.tokens.ids()):
            raise StoreError(f"{destination} already holds a store; expected an empty place")
        destination.retire(f"a move from {source} has not finished; run `makeway move-store` again")
        destination.clear()
        copy_store(source, destination, history_bytes)
        destination.retire(None)
        source.retire(f"its store was moved to {destination}; set daemon.store to match, or move it back")
    return partitions


def copy_store(source: Store, destination: Store, history_bytes: int = sys.maxsize) -> None:
    """Of the events that only serve replay, each partition keeps the last `history_bytes`."""
    for partition in source.partitions():
        with closing(source.open_journal(partition)) as old, closing(destination.open_journal(partition)) as new:
            _copy_journal(source, partition, old, new, history_bytes)
    for token in source.tokens.all():
        destination.tokens.add(token)


def _copy_journal(source: Store, partition: str, old: Journal, new: Journal, history_bytes: int) -> None:
    # Read first, since a leader may replace them at any time.
    chunks, recent = list(old.snapshot()), list(old.batches_since_snapshot())
    new.start_writing()
    if chunks:
        history = _history(source, partition, old.snapshot_seq, history_bytes)
        # An empty batch, trimmed at once, tells the new journal where its events begin.
        first = history[0].first_seq if history else old.snapshot_seq + 1
        new.extend([Batch(first, first - 1, 0, _NOTHING, _NOTHING), *history])
        new.begin_snapshot()
        for chunk in chunks:
            new.add_snapshot_chunk(chunk)
        new.finish_snapshot()
        new.trim(sys.float_info.min, sys.maxsize)
    new.extend(recent, old.meta())


def _history(source: Store, partition: str, through: int, max_bytes: int) -> deque[Batch]:
    """The last batches that end with event `through`, without a gap."""
    kept, size, after = deque[Batch](), 0, 0
    while after < through:
        batches = [batch for batch in source.read(partition, after, _READ_BYTES) if batch.last_seq <= through]
        if not batches or batches[0].first_seq > after + 1:
            kept, size = deque(), 0
        if not batches:
            break
        kept += batches
        size += sum(len(batch.events) + len(batch.private) for batch in batches)
        after = batches[-1].last_seq
        while size > max_bytes:
            dropped = kept.popleft()
            size -= len(dropped.events) + len(dropped.private)
    return kept
