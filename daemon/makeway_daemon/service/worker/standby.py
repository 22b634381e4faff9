"""A worker on a shared store. It follows the leader's journal until it is told to lead, and ends if it is deposed."""

import socket
import time
from collections import deque

from makeway_daemon.service import link
from makeway_daemon.service.worker.clock import STEP
from makeway_daemon.service.worker.runner import Runner, collect_garbage
from makeway_daemon.service.worker.upkeep import replay
from makeway_daemon.store.interface import Overrun, SharedJournal, StoreUnavailable

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 0.25
_SKEW_SAMPLES = 16
_STALL_SECONDS = 0.9


class StandbyRunner(Runner):
    _journal: SharedJournal

    def __init__(self, name: str, journal: SharedJournal, front: socket.socket) -> None:
        super().__init__(name, journal, front)
        self._table: dict[str, object] = {}
        self._followed_at = -float("inf")
        self._lags: deque[float] = deque(maxlen=_SKEW_SAMPLES)
        """By how much this machine's clock was past the time of a batch that had just come."""

    def _await_start(self) -> None:
        pause = 0.0
        while self._open:
            self._receive(pause)
            try:
                # After what it was sent, so that every answer takes in all that was committed before the question.
                pause = _SHORTEST_PAUSE if self._follow() else min(pause + _SHORTEST_PAUSE, _LONGEST_PAUSE)
            except StoreUnavailable as error:
                if self._inbox or isinstance(error, Overrun):
                    raise
                continue
            while self._inbox:
                if isinstance(message := self._inbox.popleft(), link.Lead):
                    return self._lead(message.term)
                self._answer(message)
            self._desk.start_copies(self._scheduler.now)
            self._send(b"", 0)
            collect_garbage()

    def _answer(self, message: link.Call | link.Check | link.Configure | link.CatchUp) -> None:
        if isinstance(message, link.Call):
            return self._desk.call_on_copy(message)
        if isinstance(message, link.Check):
            return self._desk.check(message, standing_by=True)
        if isinstance(message, link.Configure):
            self._use(message.daemon)
            self._table = message.table
        self._desk.answers.append((message.ticket, b""))

    def _follow(self) -> bool:
        anchor, asked_at = self._journal.meta(), time.monotonic()
        batches, now = self._journal.follow(), self._clock.now()
        if self._journal.meta() != anchor:
            self._lags.clear()  # another leader, or its clock has stepped
        if batches and time.monotonic() - self._followed_at < STEP / 2:
            self._lags.append(now - batches[-1].time)
        self._followed_at = asked_at
        for batch in batches:
            replay(self._scheduler, batch)
            self._send(batch.events, batch.last_seq - batch.first_seq + 1)
        return bool(batches)

    def _commit(self, now: float, started: float) -> None:
        began = time.monotonic()
        super()._commit(now, started)
        if time.monotonic() - began > _STALL_SECONDS:
            # etcd was electing a leader of its own, and nobody could renew a lease or send a heartbeat meanwhile.
            self._scheduler.resume(self._clock.now())

    def _lead(self, term: int) -> None:
        self._journal.lead(term)
        self._start(self._settings, self._table, skew=min(self._lags, default=0))
