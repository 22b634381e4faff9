"""A partition's loop: take what has arrived, schedule for a slice, commit once, and only then answer."""

import gc
import select
import socket
import time
from collections import deque

from makeway_daemon.config import DaemonSettings
from makeway_daemon.core.scheduler import Options, Scheduler
from makeway_daemon.core.settings import parse_partition
from makeway_daemon.service import link, log_lines, rpc
from makeway_daemon.service.worker import event_log
from makeway_daemon.service.worker.clock import Clock
from makeway_daemon.service.worker.desk import Desk
from makeway_daemon.service.worker.forks import Forks
from makeway_daemon.service.worker.upkeep import Upkeep, recover
from makeway_daemon.store.interface import Batch, Journal

_REQUESTS_PER_ROUND = 512
# In the scheduler's units of work: 5 ms, and enough besides to keep up with the requests of the round.
_BUDGET = 500
_BUDGET_PER_REQUEST = 4
_CHORE_INTERVAL = 1.0
_YOUNG_OBJECTS = 20_000


def collect_garbage(anyway: bool = False) -> None:
    """The count is of objects made less those freed, so under churn the young can pile up without raising it."""
    if anyway or gc.get_count()[0] > _YOUNG_OBJECTS:
        # Survivors are never scanned again: the scheduler breaks the cycles of what it forgets.
        gc.collect()
        gc.freeze()


class Runner:
    """Any exception but a refusal ends it, since memory may then be ahead of the journal."""

    _settings: DaemonSettings

    def __init__(self, name: str, journal: Journal, front: socket.socket) -> None:
        self._name = name
        self._journal = journal
        self._front = front
        self._reader = link.FrameReader[link.ToWorker](link.ToWorker)
        self._inbox: deque[link.ToWorker] = deque()
        self._open = True
        self._poll = select.poll()
        self._poll.register(front, select.POLLIN)
        self._forks = Forks(self._poll)
        self._clock = Clock()
        self._scheduler = Scheduler(name, Options(live=True))
        self._desk = Desk(name, self._scheduler, self._forks, self._warn)
        self._upkeep = Upkeep(self._scheduler, journal, self._forks, self._warn)
        self._last_metrics = time.monotonic()
        self._next_chores = 0.0
        self._unsaved_anchor: bytes | None = None

    def run(self) -> None:
        """Returns when the front has closed its end and all that it sent is answered."""
        recover(self._scheduler, self._journal)
        gc.freeze()
        self._await_start()
        busy = True
        while self._open or self._inbox:
            self._receive(0 if busy or self._inbox else self._idle_time())
            busy = self._round()

    def _await_start(self) -> None:
        """The store stays untouched until every partition has passed its check."""
        while self._open:
            self._receive(None)
            while self._inbox and isinstance(check := self._inbox[0], link.Check):
                self._inbox.popleft()
                self._desk.check(check)
                self._send(b"", 0)
            if self._inbox and isinstance(first := self._inbox[0], link.Configure):
                self._inbox.popleft()
                self._start(first.daemon, first.table)
                self._desk.answers.append((first.ticket, b""))
                return

    def _start(self, settings: DaemonSettings, table: dict[str, object], skew: float = 0) -> None:
        scheduler = self._scheduler
        self._use(settings)
        self._journal.start_writing()
        if scheduler.seq and (step := self._clock.step_since(self._journal.meta(), scheduler.now, skew)):
            scheduler.shift_clock(step, self._clock.now())
        self._unsaved_anchor = self._clock.anchor()
        scheduler.resume(self._clock.now())
        if table != scheduler.table:
            scheduler.configure(parse_partition(table), self._clock.now())

    def _use(self, settings: DaemonSettings) -> None:
        self._settings = settings
        self._scheduler.options = Options(settings.job_retention, settings.max_ended_jobs, settings.node_timeout, True)

    def _idle_time(self) -> float:
        wait = min(self._next_chores, self._last_metrics + self._settings.metrics_interval) - time.monotonic()
        if (timer := self._scheduler.next_timer()) is not None:
            wait = min(wait, timer - self._clock.now())
        return max(wait, 0)

    def _receive(self, timeout: float | None) -> None:
        for descriptor, _ in self._poll.poll(None if timeout is None else timeout * 1000):
            if descriptor != self._front.fileno():
                self._forks.read(descriptor)
            elif data := self._front.recv(2**16):
                self._inbox += self._reader.feed(data)
            else:
                self._open = False

    def _round(self) -> bool:
        """True if there is more to do at once."""
        scheduler, started = self._scheduler, time.monotonic()
        if chores := started >= self._next_chores:
            self._follow_clock()
        now = self._clock.now()
        requests = self._serve(now)
        busy = scheduler.advance(now, _BUDGET + _BUDGET_PER_REQUEST * requests)
        if started >= self._last_metrics + self._settings.metrics_interval:
            self._last_metrics = started
            scheduler.publish_metrics(now, *self._desk.timings())
        self._commit(now, started)
        self._desk.start_copies(now)
        if chores:
            more = self._upkeep.step(self._settings, now)
            self._next_chores = time.monotonic() + (0.01 if more else _CHORE_INTERVAL)
        if chores or self._desk.answers:
            self._send(b"", 0)
        collect_garbage(anyway=chores)
        return busy

    def _follow_clock(self) -> None:
        if step := self._clock.follow_step():
            self._scheduler.shift_clock(step, self._clock.now())
            self._unsaved_anchor = self._clock.anchor()

    def _serve(self, now: float) -> int:
        requests = 0
        while self._inbox and requests < _REQUESTS_PER_ROUND:
            message = self._inbox.popleft()
            if isinstance(message, link.Call):
                requests += self._desk.call(message, now)
            elif isinstance(message, link.Check):
                self._desk.check(message)
            elif isinstance(message, link.CatchUp):
                self._desk.answers.append((message.ticket, b""))
            elif isinstance(message, link.Configure):
                self._use(message.daemon)
                # Even with the same table, since a reload lets barred jobs reclaim again.
                self._scheduler.configure(parse_partition(message.table), now)
                self._desk.answers.append((message.ticket, b""))
        return requests

    def _commit(self, now: float, started: float) -> None:
        events, private = self._scheduler.take_batch()
        if not events and not private:
            if self._desk.answers:
                self._journal.confirm()
                self._send(b"", 0)
            return
        seq = self._scheduler.seq
        batch = Batch(seq - len(events) + 1, seq, now, rpc.encode(events), rpc.encode(private))
        scheduled = time.monotonic()
        self._journal.append(batch, self._unsaved_anchor)
        committed = time.monotonic()
        self._send(batch.events, len(events))
        self._unsaved_anchor = None
        self._desk.round_seconds.add(scheduled - started)
        self._desk.commit_seconds.add(committed - scheduled)
        if lines := event_log.describe(events, self._settings.log_format):
            self._front.sendall(link.frame(link.LogLines(lines)))

    def _send(self, events: bytes, count: int) -> None:
        seq, answers = self._scheduler.seq, self._desk.answers
        self._front.sendall(link.frame(link.Committed(self._journal.oldest_seq, seq - count + 1, seq, events, answers)))
        answers.clear()

    def _warn(self, message: str, problem: str) -> None:
        fields: dict[str, object] = {"partition": self._name, "problem": problem}
        line = log_lines.render(self._settings.log_format, time.time(), "ERROR", message, fields)
        self._front.sendall(link.frame(link.LogLines(line)))
