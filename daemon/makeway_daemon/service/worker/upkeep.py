"""Recovery from the journal, and the snapshots and trimming that bound its size and the time to recover."""

import time
import zlib
from collections.abc import Callable

import msgspec

from makeway_daemon.config import DaemonSettings
from makeway_daemon.core.private import PrivateRecord
from makeway_daemon.core.scheduler import Scheduler
from makeway_daemon.service.worker.forks import Errand, Forks
from makeway_daemon.store.interface import Batch, Journal
from makeway_protocol.events import AnyEvent

# About two seconds of replay.
_SNAPSHOT_AFTER_BYTES = 32 * 2**20
_REST_AFTER_FAILURE = 30.0

_events = msgspec.msgpack.Decoder(list[AnyEvent]).decode
_private = msgspec.msgpack.Decoder(list[PrivateRecord]).decode


def recover(scheduler: Scheduler, journal: Journal) -> None:
    if chunks := list(journal.snapshot()):  # all at once, since a leader may replace them
        scheduler.restore(map(zlib.decompress, chunks))
    for batch in journal.batches_since_snapshot():
        replay(scheduler, batch)


def replay(scheduler: Scheduler, batch: Batch) -> None:
    scheduler.replay(_events(batch.events), _private(batch.private))


class Upkeep:
    def __init__(self, scheduler: Scheduler, journal: Journal, forks: Forks, warn: Callable[[str, str], None]) -> None:
        self._scheduler = scheduler
        self._journal = journal
        self._forks = forks
        self._warn = warn
        self._next_snapshot = 0.0

    def step(self, settings: DaemonSettings, now: float) -> bool:
        """Call it only when everything is committed. True if there may be more to trim."""
        journal, expired = self._journal, now - settings.event_retention
        # Only what a snapshot covers can be trimmed, so retention calls for one too.
        too_old = (first := journal.first_time_since_snapshot) is not None and first < expired
        too_long = journal.bytes_since_snapshot > min(_SNAPSHOT_AFTER_BYTES, settings.event_retention_size // 2)
        if (too_old or too_long) and time.monotonic() >= self._next_snapshot:
            self._start_snapshot()
        return journal.trim(expired, settings.event_retention_size)

    def _start_snapshot(self) -> None:
        def finish(problem: str | None) -> None:
            if problem is None:
                self._journal.finish_snapshot()
            else:
                self._warn("a snapshot failed", problem)
            # Snapshots take at most half of one core.
            rest = _REST_AFTER_FAILURE if problem else time.monotonic() - started
            self._next_snapshot = time.monotonic() + rest

        started, self._next_snapshot = time.monotonic(), float("inf")
        self._journal.begin_snapshot()
        self._forks.start(
            Errand(
                lambda: (zlib.compress(chunk, 1) for chunk in self._scheduler.snapshot()),
                self._journal.add_snapshot_chunk,
                finish,
            )
        )
