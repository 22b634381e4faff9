"""The one entrance to the core: a partition's scheduler."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile
from math import inf
from typing import Any

from msgspec import Struct

from makeway_daemon.core import fleet, snapshots
from makeway_daemon.core.access import Caller
from makeway_daemon.core.alarms import Alarms
from makeway_daemon.core.handlers import Handlers
from makeway_daemon.core.ledger import Ledger
from makeway_daemon.core.lifecycle import Lifecycle
from makeway_daemon.core.private import PrivateRecord, Receipt
from makeway_daemon.core.rounds import Rounds
from makeway_daemon.core.settings import PartitionSettings
from makeway_daemon.core.state import changes, reconfiguring
from makeway_daemon.core.state.cluster import Cluster
from makeway_protocol.errors import Conflict, Invalid
from makeway_protocol.events import AnyEvent, ClockStepped, Configured, Forgotten, Metrics
from makeway_protocol.records import Histogram
from makeway_protocol.requests import Request, Why
from makeway_protocol.results import Done

_FORGOTTEN_AT_ONCE = 2_000
_WORK_BEFORE_A_READ = 2_000


@dataclass(frozen=True)
class Options:
    job_retention: float = 86400.0
    max_ended_jobs: int = 100_000
    node_timeout: float = 900.0
    live: bool = False
    """In the daemon: leases and heartbeats count, and a failed search may be retried up to a second late."""


class Scheduler:
    def __init__(self, partition: str, options: Options) -> None:
        self.cluster = Cluster(partition)
        self.ledger = Ledger(self.cluster)
        self.life = Lifecycle(self.ledger)
        self.rounds = Rounds(self.life)
        self.alarms = Alarms(self.rounds)
        self.handlers = Handlers(self.rounds, self.alarms)
        self._changes: dict[type, Callable[[Any, Caller], Struct | None]] = self.handlers.changes
        self.options = options

    @property
    def options(self) -> Options:
        return self._options

    @options.setter
    def options(self, options: Options) -> None:
        self._options = options
        self.rounds.exact = not options.live
        self.alarms.live, self.alarms.node_timeout = options.live, options.node_timeout

    @property
    def seq(self) -> int:
        return self.ledger.seq

    @property
    def now(self) -> float:
        return self.cluster.now

    @property
    def table(self) -> dict[str, Any] | None:
        return self.cluster.settings.table if self.cluster.configured else None

    @property
    def unfinished_jobs(self) -> int:
        return len(self.cluster.jobs) - len(self.cluster.ended)

    def handle(self, request: Request, caller: Caller, now: float) -> Struct:
        """Raises MakewayError, and has then changed nothing."""
        self.cluster.now, ledger = now, self.ledger
        change = self._changes.get(type(request))
        if change is None:
            read = self.handlers.reads.get(type(request))
            if read is None:
                raise Invalid("a dry run needs a copy of the scheduler")
            caller.require_reader(request)
            if self._options.live:
                self.rounds.run(inf if isinstance(request, Why) else _WORK_BEFORE_A_READ)
            return read(request, caller)
        if request.request_id and (receipt := ledger.receipts.get((caller.user, request.request_id))):
            return Done(receipt.seq)
        seq = ledger.seq
        result = change(request, caller)
        if request.request_id and ledger.seq != seq:
            ledger.private.append(receipt := Receipt(caller.user, request.request_id, seq))
            ledger.remember(receipt)
        return result or Done(seq)

    def advance(self, now: float, budget: int | None = None) -> bool:
        """Fires the timers that are due, and schedules. `budget` is in units of about ten microseconds of work."""
        while True:
            self.fire_timers(now)
            more = self.rounds.run(inf if budget is None else budget)
            if more or (due := self.cluster.timers.next()) is None or due > now:
                break
        if self._forget_at() <= now:
            self._forget_ended()
        return more

    def fire_timers(self, now: float) -> None:
        self.cluster.now = now
        self.alarms.fire()

    def next_timer(self) -> float | None:
        due, forget_at = self.cluster.timers.next(), self._forget_at() if self._options.live else inf
        return due if forget_at == inf else min(forget_at, inf if due is None else due)

    def take_batch(self) -> tuple[list[AnyEvent], list[PrivateRecord]]:
        ledger = self.ledger
        ledger.flush()
        batch, ledger.events, ledger.private = (ledger.events, ledger.private), [], []
        return batch

    def publish_metrics(
        self, now: float, round_seconds: Histogram | None = None, commit_seconds: Histogram | None = None
    ) -> None:
        self.cluster.now = now
        summary = self.handlers.views.summary()
        summary.round_seconds, summary.commit_seconds = round_seconds, commit_seconds
        self.ledger.publish(Metrics(*self.ledger.head(), summary))

    def check_settings(self, settings: PartitionSettings) -> None:
        cluster = self.cluster
        parents = {path.rpartition(".")[0] for path in settings.queues}
        for path, queue in cluster.queues.items():
            if queue.unfinished_jobs and (path not in settings.queues or path in parents):
                what = "gives it children" if path in parents else "lacks it"
                where = f"queue {path!r} of partition {cluster.partition!r}"
                raise Conflict(f"{where} has {queue.unfinished_jobs} unfinished jobs, and the config {what}")
        for name in sorted(set(settings.devices) ^ set(cluster.settings.devices)):
            for job in cluster.jobs.values():
                if job.ended is None and any(name in task.shape.needs for task in job.tasks.values()):
                    raise Conflict(f"devices cannot gain or lose {name!r} while job {job.name!r} asks for it")
            for node in cluster.nodes if name in settings.devices else ():
                fleet.check_device_count(name, node.capacity.get(name, 0), f"node {node.name}: resources")

    def configure(self, settings: PartitionSettings, now: float) -> None:
        self.check_settings(settings)
        self.cluster.now = now
        self.ledger.events.append(Configured(*self.ledger.head(), settings.table))
        reconfiguring.configure(self.cluster, settings)
        self.rounds.reset()
        self.life.check_quota_holds()

    def shift_clock(self, seconds: float, now: float) -> None:
        self.ledger.flush()
        self.cluster.now = now
        self.ledger.publish(ClockStepped(*self.ledger.head(), seconds))
        self.rounds.reset()

    def snapshot(self) -> Iterator[bytes]:
        return snapshots.write(self.ledger)

    def restore(self, chunks: Iterable[bytes]) -> None:
        snapshots.read(self.ledger, chunks)

    def replay(self, events: list[AnyEvent], private: list[PrivateRecord]) -> None:
        cluster = self.cluster
        for event in events:
            cluster.now, self.ledger.seq = event.time, event.seq
            cluster.stirred.clear()
            changes.apply(cluster, event)
        for record in private:
            if isinstance(record, Receipt):
                self.ledger.remember(record)
            elif (job := cluster.jobs.get(record.job)) and record.task in job.tasks:
                job.tasks[record.task].launch = record.launch
        cluster.freed.clear()
        cluster.nodes.trim_log()

    def resume(self, now: float) -> None:
        """After recovery. Leases and heartbeats start afresh, so that time spent down does not count."""
        cluster = self.cluster
        cluster.now = now
        cluster.suspects = dict.fromkeys(cluster.queues.values())
        self.rounds.reset()
        for node in cluster.nodes:
            self.alarms.listen_for(node)
            cluster.free(node)
        for job in cluster.jobs.values():
            if job.ended is None:
                cluster.stir(job)
                self.alarms.renew(job)
                for task in job.tasks.values():
                    self.rounds.placer.observe(task.shape)

    def _forget_at(self) -> float:
        """A little late, so that one event can name many jobs."""
        ended, options = self.cluster.ended, self._options
        if len(ended) > options.max_ended_jobs + min(options.max_ended_jobs // 10, _FORGOTTEN_AT_ONCE):
            return self.cluster.now
        if not ended:
            return inf
        return (next(iter(ended)).ended or 0) + options.job_retention + min(options.job_retention / 10, 60)

    def _forget_ended(self) -> None:
        ended, before = self.cluster.ended, self.cluster.now - self._options.job_retention
        expired = takewhile(lambda job: (job.ended or 0) <= before, islice(ended, _FORGOTTEN_AT_ONCE))
        count = max(sum(1 for _ in expired), len(ended) - self._options.max_ended_jobs, 1)
        names = [job.name for job in islice(ended, min(count, _FORGOTTEN_AT_ONCE))]
        self.ledger.publish(Forgotten(*self.ledger.head(), names))
